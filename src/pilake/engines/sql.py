"""Runs SQL in the worker's own DuckDB session."""

from contextlib import AbstractContextManager, nullcontext

from pilake.engines.base import Computation


class SqlEngine:
    def compute(self, computation: Computation) -> AbstractContextManager[str]:
        return nullcontext(computation.step.code.text())
