"""Keeps erased people from being loaded again by a source that still has them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from pilake.lake.report import Report
from pilake.pipeline.names import plain_name
from pilake.pipeline.steps import SourceStep
from pilake.privacy.datasets import Dataset
from pilake.privacy.files import Cleaner
from pilake.privacy.places import Place
from pilake.privacy.registry import Registry
from pilake.privacy.search import Finder
from pilake.sources.base import Blob, Checkpoint, Event, Reject, Rows

REJECT_BYTES = 4 << 20
_COUNT = "rows of erased people"


class Screen:
    def __init__(self, finder: Finder, step: SourceStep, report: Report, scratch: Path) -> None:
        self._finder, self._report, self._scratch = finder, report, scratch
        self._subjects = Dataset(step).subjects_in_files if step.spec.personal else []
        self._link, self._main = step.spec.link(), step.spec.suffixes()[0]
        self._linked: set[str] = set()

    def filter(self, events: Iterator[Event]) -> Iterator[Event]:
        rejects: list[Reject] = []
        waiting_bytes = 0
        for event in events:
            if isinstance(event, Reject):  # The search is much faster for many lines at once.
                rejects.append(event)
                waiting_bytes += len(event.raw) + 200  # The object around the line takes memory too.
            if waiting_bytes > REJECT_BYTES or isinstance(event, Checkpoint):
                yield from self._admitted(rejects)
                rejects, waiting_bytes = [], 0
            if isinstance(event, Rows) and event.data.num_rows and event.data.num_columns:
                yield self._rows(event)
            elif isinstance(event, Blob):
                yield replace(event, open=partial(self._file, event))
            elif not isinstance(event, Reject):
                yield event
        yield from self._admitted(rejects)

    def _rows(self, event: Rows) -> Rows:
        data, rescued, origin, link = event.data, event.rescued, event.origin, self._link
        names = data.schema.names
        extras = {"_rescued": rescued, "_source": origin if isinstance(origin, pa.Array | pa.ChunkedArray) else None}
        extras = {name: values for name, values in extras.items() if values is not None}
        own = [name if name == link else f"{place}" for place, name in enumerate(names)]  # a source may repeat a name
        rows = pa.table([*data.columns, *extras.values()], [*own, *extras])
        subjects = [ours for ours, name in zip(own, names, strict=True) if plain_name(name) in self._subjects]
        linked = pa.array(list(self._linked), pa.string())
        traces = Place(self._finder, subjects, loose=bool(self._subjects), link=link, linked=linked).traces(rows)
        if not traces:
            return event
        if link in names:
            self._linked.update(filter(None, rows[link].filter(traces.own).to_pylist()))
        self._report.count(_COUNT, count := int(np.count_nonzero(traces.own)))
        self._report.read += count if event.table in (None, self._main) else 0
        rows = traces.removed_from(rows)
        left = {name: rows[name].combine_chunks() for name in extras}
        data = rows.select(own).rename_columns(names)
        return replace(event, data=data, rescued=left.get("_rescued"), origin=left.get("_source", origin))

    def _admitted(self, rejects: list[Reject]) -> Iterator[Reject]:
        """The unreadable lines that may be kept."""
        lines = pa.array([reject.raw for reject in rejects], pa.binary())
        found = self._finder.mentions(lines, loose=bool(self._subjects))
        if count := int(found.sum()):
            self._report.count(_COUNT, count)
            self._report.read += count
        return compress(rejects, ~found)

    @contextmanager
    def _file(self, blob: Blob) -> Iterator[IO[bytes]]:
        """A file that is kept whole. One that is all about an erased person is kept empty."""
        with blob.open() as content, tempfile.TemporaryFile(dir=self._scratch) as cleaned:
            cleaner = Cleaner(self._finder, self._subjects, self._scratch)
            if not cleaner.clean(content, cleaned):
                cleaned.truncate(0)
            if cleaner.stuck:
                self._report.warn("A file may hold an erased person, who could not be taken out of it.")
            chosen = cleaned if cleaner.found else content
            chosen.seek(0)
            yield chosen


def screen_for(registry: Registry, step: SourceStep, report: Report, scratch: Path) -> Screen | None:
    """A source is screened if it declares personal data, or if an erasure found the person in it."""
    personal = step.spec.personal
    people = [entry for entry in registry.current("erasures") if personal or step.table in entry["in"]]
    if not people or registry.duties(step.name):
        return None
    return Screen(Finder(registry.key, people), step, report, scratch)
