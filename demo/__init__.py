"""The synthetic flight of `pilotd demo`, and the models that it trains on other synthetic flights."""
