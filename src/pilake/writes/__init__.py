"""Builds a silver or gold table from a result: checks, write modes and history.

Either engine's result becomes the DuckDB relation `_result`, so these rules exist once and mean the same for both.
"""
