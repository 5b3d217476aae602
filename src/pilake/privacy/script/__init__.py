"""Runs an existing pandas script behind the gate.

`instrument` refuses what cannot be guarded and marks where data enters. `guard` gates each frame as it is read, before
the script's first line can touch it, so it does not matter what the script then does or how many outputs it writes.
"""
