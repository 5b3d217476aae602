"""Runs a user's Python in a process of its own. Engines and sources share this."""
