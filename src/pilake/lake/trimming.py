"""Removes old loads from a bronze table that sets `keep`."""

from collections.abc import Sequence
from datetime import datetime

import pyarrow.compute as pc
import pyarrow.parquet as pq

from pilake.lake.commits import Change
from pilake.lake.dated_loads import dated_loads
from pilake.lake.layout import BLOBS, table_folder
from pilake.lake.quoting import literal
from pilake.lake.selection import selection_of
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.store import Entry
from pilake.lake.writing import TableWriter


def trim(writer: TableWriter, members: Sequence[Snapshot], before: datetime, *, up_to: int, dry_run: bool) -> int:
    """Remove the rows of loads older than `before`, up to the load `up_to`. Gives the number of rows.

    `members` are the locked table and its side tables. With a key, the newest row of each key stays however old it
    is, and so do the side tables' rows of its load.
    """
    main = writer.base
    assert main is not None
    # A reader that has yet to meet a correction finds the keys that it took back in the rows that it replaced.
    corrections = (*main.state.replaced.values(), *(one.load for one in dated_loads(main.state) if one.first))
    if max(corrections, default=0) > up_to:
        return 0
    removed = 0
    with Session(writer.lake, writer.scratch) as session, session.explained(f"Trimming {main.name}"):
        last = min(up_to, *(_last_old_load(session, member, before, up_to) for member in members))
        if last < 1:
            return 0
        shown = session.selected(selection_of(main.name, main, main))
        session.keep(
            "shown", f"SELECT _load_id, _row FROM ({shown}) WHERE _load_id <= {last} AND {bool(main.state.key)}"
        )
        for member in members:
            same_row = " AND shown._row = t._row" if member.name == main.name else ""
            old = f"t._load_id <= {last} AND NOT EXISTS (FROM shown WHERE shown._load_id = t._load_id{same_row})"
            removed += _remove(session, writer, member, old, last, dry_run)
    return removed


def unnamed_blobs(writer: TableWriter, before: datetime) -> list[Entry]:
    """The kept source files, stored before a time, that no row of any remaining version names."""
    store, folder = writer.lake.store, table_folder(writer.table)
    entries = list(store.entries(folder))
    blobs = {e.key: e for e in entries if e.key.startswith(f"{folder}/{BLOBS}/") and e.modified < before}
    for entry in entries if blobs else []:
        if entry.key.endswith(".parquet") and entry.key.rpartition("/")[0] == folder:
            with store.open(entry.key) as content:
                file = pq.ParquetFile(content)
                if "file" in file.schema_arrow.names:
                    for name in pc.unique(file.read(["file"])["file"]).to_pylist():
                        blobs.pop(f"{folder}/{name}", None)
    return list(blobs.values())


def _last_old_load(session: Session, table: Snapshot, before: datetime, newest: int) -> int:
    rows = session.scan(table, table.files, table.schema)
    young = f"_loaded_at >= {literal(before.isoformat())}::TIMESTAMPTZ"
    return int(session.row(f"SELECT coalesce(min(_load_id) - 1, {newest}) FROM ({rows}) WHERE {young}")[0])


def _remove(session: Session, writer: TableWriter, table: Snapshot, old: str, last: int, dry_run: bool) -> int:
    files = [file for file in table.files if file.may_hold("_load_id", high=last)]
    numbered = session.scan(table, files, table.schema, numbered=True)
    counts = session.stream(f"SELECT _file, count(*) AS n FROM ({numbered}) t WHERE {old} GROUP BY 1").read_all()
    touched = {files[row["_file"]]: row["n"] for row in counts.to_pylist()}
    if touched and not dry_run:
        partly = sorted((file for file, count in touched.items() if count < file.rows), key=lambda file: file.path)
        rest = session.stream(f"SELECT * FROM ({session.scan(table, partly, table.schema)}) t WHERE NOT ({old})")
        added = writer.write(table.name, table.schema, rest)
        writer.amend(
            table.name, Change(schema=table.schema, add=added, remove=list(touched), note={"operation": "trim"})
        )
    return sum(touched.values())
