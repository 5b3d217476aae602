"""The streams of one sync, each of which fills a table."""

from collections.abc import Iterator

from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.sources.base import Checkpoint, Event, PartEvent, SharedCheckpoint, SourceContext

Part = tuple[AirbyteSource, SourceContext]  # The spec names one `stream`.


def of_one_table(events: Iterator[PartEvent]) -> Iterator[Event]:
    """The events of a sync that has a single stream."""
    for event in events:
        match event:
            case SharedCheckpoint(states):
                yield from map(Checkpoint, states.values())
            case (_, own):
                yield own
