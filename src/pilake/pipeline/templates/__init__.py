"""Puts the values of a run into a table's SQL and settings."""
