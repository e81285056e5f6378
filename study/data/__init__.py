"""A study's recordings and labels."""
