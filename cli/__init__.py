"""The `pilotd` command."""
