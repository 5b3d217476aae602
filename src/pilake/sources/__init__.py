"""Readers of outside data. A source yields Arrow batches and state, and never writes.

The module or package named after a kind of source defines `read(spec, context) -> Iterator[Event]`.
"""
