"""What an engine is given, and what it gives back."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pilake.pipeline.steps import DerivedStep

if TYPE_CHECKING:
    from pilake.lake.selection import Selection
    from pilake.lake.session import Session


@dataclass(frozen=True, kw_only=True)
class Computation:
    """One run of a table's code. Each input is a view in the session."""

    step: DerivedStep
    session: "Session"
    scratch: Path
    unfiltered: "Mapping[str, Selection]"  # The inputs whose view hides nothing, so that their files may be read.
    personal: bool = True  # Whether its lineage is personal, so that a job's messages and output are withheld.
    facts: Mapping[str, Any] | None = None  # The run's dates and parameters, as JSON, for a job that takes `run`.
    setup: Mapping[str, Any] | None = None  # A function that a job's process calls first, with its argument.


class Engine(Protocol):
    def compute(self, computation: Computation) -> AbstractContextManager[str]:
        """Run the code, and give SQL by which the session reads the result until the context ends."""
