"""`source: python`: the rows that a function of the user's yields.

`reading` is the task's side, and `extract` the side of the job's own process, which must not import the rest.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pilake.pipeline.sources.python import PythonSource
    from pilake.sources.base import Event, SourceContext


def read(spec: "PythonSource", context: "SourceContext") -> "Iterator[Event]":
    from pilake.sources.python.reading import events

    return events(spec, context)
