"""Runs the code of a silver or gold table: SQL in DuckDB, or a job in Spark or in Python."""
