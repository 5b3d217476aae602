"""Copies a served table or view to a database or a file. Readers see the old content or the new, and never half."""
