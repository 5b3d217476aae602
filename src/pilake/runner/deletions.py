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
from pilake.settings import Settings

MAX_LACKING = 100_000
# The comparison runs beside the load's own memory, so it gets only this, unless the keys alone take more or
# PILAKE_SQL_MEMORY is set.
MEMORY_BYTES = 128 << 20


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

    def compare(self, *, unloaded: bool = False) -> tuple[pa.Table, pa.Table]:
        """Give the load a tombstone for each key that bronze shows and the source did not list.

        The result is the listed keys that bronze does not show: those that it holds as deleted and, if they are asked
        for, those that it has never had. A second call does nothing.
        """
        stored, landing, file, self._file = self._writer.base, self._landing, self._file, None
        if file is None or stored is None:
            return pa.table({}), pa.table({})
        file.close()
        key, whole = listed(file.schema.names), " AND ".join(f"{identifier(n)} NOTNULL" for n in file.schema.names)
        schema = pa.schema([*file.schema, ("_load_id", pa.int64()), (DELETED_AT, TIMESTAMP)])
        with (
            Session(self._writer.lake, self._writer.scratch) as session,
            session.explained(f"The keys of {stored.name}"),
        ):
            session.run("SET preserve_insertion_order = false")
            is_default = self._writer.lake.workspace.settings.sql_memory == Settings({}).sql_memory
            if is_default and self._path.stat().st_size <= MEMORY_BYTES:
                session.run(f"SET memory_limit = '{MEMORY_BYTES}B'; SET threads = 2")
            scan = session.scan(stored, [*selection_of(stored.name, stored, stored).files, *landing.flush()], schema)
            # These are joins, since DuckDB runs out of memory when it groups a UNION ALL that needs to spill.
            session.define("_held", f"FROM ({scan}) WHERE _load_id >= {stored.state.floor} AND {whole}")
            session.define("_listed", f"FROM read_parquet({literal(escaped(str(self._path)))}) WHERE {whole}")
            # A key's highest mark is its newest row's, and is odd for a tombstone.
            session.keep(
                "_dead",
                f"SELECT {key} FROM _held SEMI JOIN (FROM _held WHERE {DELETED_AT} NOTNULL) USING ({key}) "
                f"GROUP BY ALL HAVING max(_load_id * 2 + ({DELETED_AT} NOTNULL)::INT) % 2 = 1",
            )
            gone = f"SELECT DISTINCT {key} FROM _held ANTI JOIN _listed USING ({key}) ANTI JOIN _dead USING ({key})"
            for batch in session.stream(gone):
                landing.add_tombstones(batch, datetime.now(UTC))
            returned, new = (
                session.stream(f"SELECT DISTINCT {key} FROM _listed {lacking} LIMIT {MAX_LACKING + 1}").read_all()
                for lacking in (f"SEMI JOIN _dead USING ({key})", f"ANTI JOIN _held USING ({key}) WHERE {unloaded}")
            )
        if max(len(returned), len(new)) > MAX_LACKING:
            self._report.warn(
                f"More than {MAX_LACKING:,} rows lie behind the cursor and are not in bronze. Each run loads that "
                f"many. To load them all at once, run `pilake state {stored.name} --reset --yes`."
            )
        return returned[:MAX_LACKING], new[:MAX_LACKING]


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
