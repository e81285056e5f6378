"""The method `multiscale`: states, forecasts and ratings from any signals."""
