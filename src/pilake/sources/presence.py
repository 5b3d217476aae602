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
    returned: set[tuple[Any, ...]] = set()
    wanted: set[tuple[Any, ...]] = set()

    def answer(deleted: pa.Table, unloaded: pa.Table) -> None:
        returned.update(_tuples(deleted))
        wanted.update(returned, _tuples(unloaded))

    yield Lacking(answer)
    if not wanted:
        return
    firsts = {key[0] for key in wanted}
    named = len(firsts) <= MAX_NAMED and all(type(value) in (int, str) for value in firsts)
    for rows in behind(sorted(firsts) if named else []):
        found = {key: row for row, key in enumerate(_tuples(rows.data.select(names))) if key in wanted}
        if found:
            returned.difference_update(found)
            report.count("rows found behind the cursor", len(found))
            yield reordered(rows, list(found.values()))
    if returned:  # Without a snapshot, they may have come back during this load.
        report.warn(
            f"{len(returned):,} deleted key(s) are back in the source, and their rows have not been read. "
            f"If the next run says so too, run `pilake state {report.table} --reset --yes`."
        )


def _tuples(keys: pa.Table | pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in keys.columns), strict=True)
