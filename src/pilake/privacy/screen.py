"""Keeps erased people from being loaded again by a source that still has them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from pilake.lake.names import plain_name
from pilake.lake.summary import Report
from pilake.pipeline.purposes import personal_of
from pilake.pipeline.steps import Step
from pilake.privacy.datasets import LINK
from pilake.privacy.files import Cleaner
from pilake.privacy.holdings import Place
from pilake.privacy.registry import Registry
from pilake.privacy.search import Finder

_COUNT = "rows of erased people"


class Screen:
    def __init__(self, finder: Finder, subjects: list[str], report: Report, scratch: Path) -> None:
        self._finder, self._subjects, self._report, self._scratch = finder, subjects, report, scratch
        self._invoices: set[str] = set()

    def rows(self, data: Any, rescued: Any, origin: Any) -> tuple[Any, Any, Any]:
        """A batch, its rescued values and its origins, without the people."""
        names = data.schema.names
        extras = {"_rescued": rescued, "_source": origin if isinstance(origin, pa.Array | pa.ChunkedArray) else None}
        extras = {name: values for name, values in extras.items() if values is not None}
        own = [name if name == LINK else f"{place}" for place, name in enumerate(names)]  # a source may repeat a name
        rows = pa.table([*data.columns, *extras.values()], [*own, *extras])
        subjects = [ours for ours, name in zip(own, names, strict=True) if plain_name(name) in self._subjects]
        invoices = pa.array(list(self._invoices), pa.string())
        traces = Place(self._finder, subjects, bool(self._subjects), invoices).traces(rows)
        if not traces:
            return data, rescued, origin
        if LINK in names:
            self._invoices.update(filter(None, rows[LINK].filter(traces.own).to_pylist()))
        self._report.count(_COUNT, int(np.count_nonzero(traces.own)))
        rows = traces.removed_from(rows)
        left = {name: rows[name].combine_chunks() for name in extras}
        return rows.select(own).rename_columns(names), left.get("_rescued"), left.get("_source", origin)

    def admits(self, lines: list[bytes]) -> np.ndarray:
        """Which unreadable lines may be kept."""
        found = self._finder.mentions(pa.array(lines, pa.binary()), loose=bool(self._subjects))
        if found.any():
            self._report.count(_COUNT, int(found.sum()))
        return ~found

    @contextmanager
    def file(self, content: IO[bytes]) -> Iterator[IO[bytes]]:
        """A file that is kept whole. One that is all about an erased person is kept empty."""
        with tempfile.TemporaryFile(dir=self._scratch) as cleaned:
            cleaner = Cleaner(self._finder, self._subjects, self._scratch)
            if not cleaner.clean(content, cleaned):
                cleaned.truncate(0)
            if cleaner.stuck:
                self._report.warn("A file may hold an erased person, who could not be taken out of it.")
            chosen = cleaned if cleaner.found else content
            chosen.seek(0)
            yield chosen


def screen_for(registry: Registry, step: Step, report: Report, scratch: Path) -> Screen | None:
    """A source is screened if it declares personal data, or if an erasure found the person in it."""
    personal = personal_of(step)
    people = [entry for entry in registry.current("erasures") if personal or step.table in entry["in"]]
    if not people or registry.duties(step.name):
        return None
    subjects = [plain_name(name) for name in personal.subject] if personal else []
    return Screen(Finder(registry.key, people), subjects, report, scratch)
