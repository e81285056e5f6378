"""Evaluation of the procedure recognisers."""
