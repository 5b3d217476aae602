"""The runner's only view of privacy. The runner is handed a policy, and imports none."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pilake.lake.summary import Report
    from pilake.lake.writing import TableWriter
    from pilake.pipeline.steps import Step
    from pilake.runner.context import Run
    from pilake.sources.base import Event


class Policy(Protocol):
    def filter(
        self, events: "Iterator[Event]", step: "Step", writer: "TableWriter", report: "Report"
    ) -> "Iterator[Event]":
        """A source's events, without what may not be stored."""

    def build(self, run: "Run", step: "Step", writer: "TableWriter", report: "Report") -> None:
        """Build a silver or gold table."""
