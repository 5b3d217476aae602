"""Showing the lake: read-only keys, Superset, Dremio, mailed reports and the Lake page."""
