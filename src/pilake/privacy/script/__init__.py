"""Runs an existing pandas script behind the privacy gate.

Before the run, `instrument` refuses code that cannot be guarded and wraps the calls through which data enters. During
the run, `guard` has each frame filtered as it is read, before the script can touch it. So it does not matter what the
script then does with the frame, or how many outputs it writes.

A script can give a column any label, so the filter goes by `lineage`: the source's columns that a frame's column was
made from. `file_lineage`, `sql_lineage` and `record_lineage` prove it for each way of reading.
"""
