"""Finds the keys that a source no longer has, and stops a load that would delete too many."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.errors import DataError
from pilake.lake.quoting import escaped, identifier, listed, literal
from pilake.lake.report import Report
from pilake.lake.selection import DELETED_AT, selection_of, tombstone_column
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.types import TIMESTAMP, conform
from pilake.lake.writing import TableWriter
from pilake.runner.landing import Landing


class PresentKeys:
    """Every key that the source holds now. They wait in a local file, so memory does not grow with them."""

    def __init__(self, writer: TableWriter, landing: Landing, report: Report) -> None:
        self._writer, self._landing, self._report = writer, landing, report
        self._path: Path = writer.scratch / "present.parquet"
        self._file: pq.ParquetWriter | None = None

    def add(self, keys: pa.Table, names: Sequence[str]) -> None:
        """`names` are the stored names of its columns."""
        if not set(names) <= set(self._landing.schema.names):  # No row has ever been loaded.
            return
        schema = pa.schema([(name, self._landing.schema.field(name).type) for name in names])
        self._file = self._file or pq.ParquetWriter(
            self._path, schema, compression="none", use_dictionary=False, write_statistics=False
        )
        self._file.write_table(conform(keys.rename_columns(list(names)), schema, self._landing.table))

    def add_tombstones(self) -> None:
        """Give the load a tombstone for each key that bronze shows and the source did not list."""
        stored, landing = self._writer.base, self._landing
        if self._file is None or stored is None:
            return
        self._file.close()
        key, present = self._file.schema.names, f"read_parquet({literal(escaped(str(self._path)))})"
        schema = pa.schema([*self._file.schema, ("_load_id", pa.int64()), (DELETED_AT, TIMESTAMP)])
        with (
            Session(self._writer.lake, self._writer.scratch) as session,
            session.explained(f"The keys of {stored.name}"),
        ):
            session.run("SET preserve_insertion_order = false")
            scan = session.scan(stored, [*selection_of(stored.name, stored, stored).files, *landing.flush()], schema)
            whole = " AND ".join(f"{identifier(name)} NOTNULL" for name in key)
            rows = f"(FROM ({scan}) WHERE _load_id >= {stored.state.floor} AND {whole})"
            dead = f"arg_max({DELETED_AT} NOTNULL, _load_id)"
            if DELETED_AT in stored.schema.names:
                back = f"(FROM (FROM {rows} WHERE {DELETED_AT} NOTNULL) SEMI JOIN {present} USING ({listed(key)}))"
                still_dead = f"{rows} SEMI JOIN {back} USING ({listed(key)}) GROUP BY {listed(key)} HAVING {dead}"
                self._warn_of_returns(session.count(f"(SELECT 1 FROM {still_dead})"))
            gone = f"{rows} ANTI JOIN {present} USING ({listed(key)}) GROUP BY {listed(key)} HAVING NOT {dead}"
            for batch in session.stream(f"SELECT {listed(key)} FROM {gone}"):
                landing.add_tombstones(batch, datetime.now(UTC))

    def _warn_of_returns(self, count: int) -> None:
        if count:
            self._report.warn(
                f"{count:,} deleted key(s) are back in the source with an old cursor value, so they were not loaded. "
                f"Update their cursor there, or run `pilake rebuild {self._landing.table}`."
            )


def guard_deletions(writer: TableWriter, landing: Landing, share: float, report: Report) -> None:
    """Refuse a load whose tombstones would take more than a share of the keys that bronze shows."""
    stored, key = writer.base, writer.state.key
    if not (stored and key and landing.tombstones):
        return
    with Session(writer.lake, writer.scratch) as session, session.explained(f"The keys of {stored.name}"):
        if share >= 1 or landing.tombstones <= share * _fewest_keys(session, stored):
            report.count("keys deleted", landing.tombstones)
            return
        schema = landing.stored_schema()
        new = session.scan(stored, landing.flush(), schema)
        dead = f"arg_max({identifier(str(tombstone_column(schema)))} NOTNULL, _row)"
        gone = f"(SELECT {listed(key)} FROM ({new}) GROUP BY ALL HAVING {dead})"
        shown = session.selected(selection_of(stored.name, stored, stored))
        current = session.keep("_current", f"SELECT {listed(key)} FROM ({shown})")
        deleted = session.count(f"_current SEMI JOIN {gone} USING ({listed(key)})")
    if deleted > share * current:
        raise DataError(
            f"{stored.name}: the load would delete {deleted:,} of {current:,} keys, which is over {share:.0%}, so it "
            "was not written.",
            "If that is right, run `pilake run` with --allow-deletes, or set `max_deletes: 100%` on the table.",
        )
    report.count("keys deleted", deleted)


def _fewest_keys(session: Session, stored: Snapshot) -> float:
    """Well under the number of keys that bronze shows. It spares most loads the cost of the exact number."""
    selection = selection_of(stored.name, stored, stored)
    rows = session.scan(stored, selection.files, stored.schema)
    dead = identifier(selection.deleted_at) if selection.deleted_at else "NULL"
    keys, tombstones = session.row(
        f"SELECT approx_count_distinct(hash({listed(selection.key)})), count({dead}) FROM ({rows}) "
        f"WHERE _load_id >= {selection.first_load}"
    )
    return 0 if selection.replaced or selection.superseded else keys / 2 - tombstones
