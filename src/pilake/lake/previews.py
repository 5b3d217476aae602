"""A few rows of a table as short texts, for its summary. None of this reads more than a small part of a large table."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.lake.catalog import Lake
from pilake.lake.quoting import listed, literal
from pilake.lake.scratch import scratch_folder
from pilake.lake.selection import Selection
from pilake.lake.types import TIMESTAMP, moment_of
from pilake.tax_ids import with_cpfs_masked

if TYPE_CHECKING:
    from pilake.lake.session import Session

ROWS, COLUMNS, LETTERS = 10, 40, 200
REASONS, ROWS_OF_A_REASON = 20, 3
# Choosing the newest row of each key sorts the table, which is not worth doing for a page past this many rows.
MAX_KEYED_ROWS = 500_000
MAX_FILTERED_ROWS = 20_000_000
# A reader's reason may start with a file's name and a colon, and end with a place. What lies between is its kind.
_KIND_OF_REASON = r"""regexp_replace(regexp_replace(_reason, '(?s)^.*: |, at column \d+$', '', 'g'),
    '(?s)[''"].*[''"]|\d{5,}', '…', 'g')"""


def shown_rows(lake: Lake, selection: Selection) -> dict[str, Any]:
    """How many rows a bronze table's name shows. Where counting them would be slow, the most that it may show."""
    most = sum(file.rows for file in selection.files)
    if selection.whole_files or not most or _is_costly(selection):
        return {"rows": most, "exact": selection.whole_files or not most}
    with _session(lake, selection) as session:
        return {"rows": session.count("_shown"), "exact": True}


def first_rows(lake: Lake, selection: Selection) -> dict[str, Any]:
    names = selection.snapshot.schema.names
    if selection.snapshot.name.startswith("bronze."):  # Pilake's own columns would crowd out the source's.
        names = [name for name in names if not name.startswith("_")] or names
    names = names[:COLUMNS]
    if selection.whole_files:
        rows = _from_files(selection, names)
    elif _is_costly(selection):
        return {}
    else:
        with _session(lake, selection) as session:
            rows = _from_query(session, f"SELECT {listed(names)} FROM _shown LIMIT {ROWS}")
    return _preview(selection, names, rows)


def reasons(lake: Lake, selection: Selection, *, with_rows: bool) -> dict[str, Any]:
    """The commonest reasons of some rejects with their counts, and a few rows of each."""
    if not any(file.rows for file in selection.files) or _is_costly(selection):
        return {}
    names = selection.snapshot.schema.names
    if selection.snapshot.name.startswith("bronze."):
        kind, names = _KIND_OF_REASON, [name for name in ("_reason", "_source", "_line", "_raw") if name in names]
    else:
        kind, names = "_reason", ["_reason", *(name for name in names if name != "_reason")][:COLUMNS]
    with _session(lake, selection) as session:
        counting = f"SELECT {kind} AS kind, count(*) AS n FROM _shown GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {REASONS}"
        counts = session.stream(counting).read_all().to_pylist()
        rows: list[list[str | None]] = []
        for found in counts if with_rows else []:
            if len(rows) < ROWS:
                matching = f"FROM _shown WHERE {kind} = {literal(found['kind'] or '')} LIMIT {ROWS_OF_A_REASON}"
                rows += _from_query(session, f"SELECT {listed(names)} {matching}")
    counted = {"reasons": [[_shortened(found["kind"] or ""), found["n"]] for found in counts]}
    return counted | _preview(selection, names, rows) if with_rows else counted


def _preview(selection: Selection, names: list[str], rows: list[list[str | None]]) -> dict[str, Any]:
    kinds = (selection.snapshot.schema.field(name).type for name in names)
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_floating)
    return {"columns": names, "numeric": [any(test(kind) for test in tests) for kind in kinds], "rows": rows}


def _is_costly(selection: Selection) -> bool:
    return sum(file.rows for file in selection.files) > (MAX_KEYED_ROWS if selection.key else MAX_FILTERED_ROWS)


@contextmanager
def _session(lake: Lake, selection: Selection) -> Iterator["Session"]:
    from pilake.lake.session import Session  # Most loads need no DuckDB, and do not wait for its import.

    with scratch_folder(lake.workspace) as scratch, Session(lake, scratch) as session, session.explained("A preview"):
        session.define("_shown", session.selected(selection))
        yield session


def _from_query(session: "Session", sql: str) -> list[list[str | None]]:
    return [row for batch in session.stream(sql) for row in _texts(batch, batch.schema.names)]


def _from_files(selection: Selection, names: list[str]) -> list[list[str | None]]:
    """Only the first page of each column is decoded."""
    snapshot = selection.snapshot
    rows: list[list[str | None]] = []
    for file in (file for file in selection.files if file.rows):
        with snapshot.store.open(snapshot.key(file)) as content:
            parquet = pq.ParquetFile(content, buffer_size=1 << 16, pre_buffer=False)
            held = [name for name in names if name in parquet.schema_arrow.names]
            rows += _texts(next(parquet.iter_batches(ROWS - len(rows), columns=held, use_threads=False)), names)
        if len(rows) >= ROWS:
            break
    return rows[:ROWS]


def _texts(batch: pa.RecordBatch, names: list[str]) -> list[list[str | None]]:
    """A column that was added after these rows were written is NULL in them."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return [
        [_text(columns[name][row], name) if name in columns else None for name in names]
        for row in range(batch.num_rows)
    ]


def _text(scalar: pa.Scalar, column: str) -> str | None:
    try:
        # Arrow's own conversion of a time with a zone imports pandas.
        value = moment_of(scalar.value) if scalar.type == TIMESTAMP and scalar.is_valid else scalar.as_py()
    except (OverflowError, ValueError):  # Python's dates end with the year 9999.
        return "…"
    match value:
        case None:
            return None
        case bytes() if column == "_raw":
            return _shortened(value[: 8 * LETTERS].decode(errors="replace"))
        case bytes():
            return f"({len(value):,} bytes)"
        case datetime():
            return f"{value.replace(tzinfo=None)} UTC"
        case bool() | list() | dict():
            return _shortened(json.dumps(value, default=str, ensure_ascii=False))
    return _shortened(f"{value:f}" if pa.types.is_decimal(scalar.type) else str(value))


def _shortened(text: str) -> str:
    """A CPF is masked even where nobody has declared it. That comes first, so that the cut leaves no part of one."""
    text = with_cpfs_masked(text[: 2 * LETTERS])
    return text if len(text) <= LETTERS else f"{text[: LETTERS - 1]}…"
