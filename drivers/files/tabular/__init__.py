"""Delimited text: CSV and the tables that device software writes."""
