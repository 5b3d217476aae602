"""A source's half of `deletes: detect`: it lists its keys, and reads again the rows that bronze lacks.

Those are rows that came with a cursor which the loads had already passed, such as one restored from a backup.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from pilake.lake.report import Report
from pilake.sources.base import Event, Lacking, Present, Rows
from pilake.sources.cursor import reordered

MAX_NAMED = 500  # More keys than these are looked for among all the rows, and are not named in a query.


def list_keys(
    keys: Iterable[pa.Table | pa.RecordBatch], behind: Callable[[list[Any]], Iterable[Rows]], report: Report
) -> Iterator[Event]:
    """`behind` gives the rows behind the cursor. If it is given values, only rows whose key starts with one matter."""
    names: list[str] = []
    for batch in keys:
        names = batch.schema.names
        yield Present(batch)
    answers: list[pa.Table] = []
    yield Lacking(answers.append)
    if not (wanted := {key for answer in answers for key in _tuples(answer)}):
        return
    firsts = {key[0] for key in wanted}
    named = len(firsts) <= MAX_NAMED and all(type(value) in (int, str) for value in firsts)
    for rows in behind(sorted(firsts) if named else []):
        if found := [row for row, key in enumerate(_tuples(rows.data.select(names))) if key in wanted]:
            report.count("rows found behind the cursor", len(found))
            yield reordered(rows, found)


def _tuples(keys: pa.Table | pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in keys.columns), strict=True)
