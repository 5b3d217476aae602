"""The only code that knows the lake's paths and commits its Delta tables.

`store`, `summaries` and `layout` import no data library, so the master can use them.
"""
