"""Builds a silver or gold table from a result: checks, write modes and history.

Either engine's result becomes a relation in DuckDB, so these rules exist once and mean the same for both.
"""
