"""Tells whether a full load has brought only the rows of the load that it would replace.

The two loads' files are compared, and nothing is remembered of either. So no digest of anybody's data is stored, and
an erasure, a restore or another tool's write cannot leave a stale one. Loads of different sizes are not even read.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from pilake.lake.dated_loads import DatedLoad, dated_loads
from pilake.lake.quoting import identifier, listed
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import State
from pilake.lake.writing import TableWriter

if TYPE_CHECKING:
    from pilake.lake.session import Session

_LINEAGE = ("_load_id", "_loaded_at", "_source", "_row")


def load_to_compare(state: State, values: str, dated: DatedLoad | None) -> int | None:
    """The one load that a new one would replace, if it was made for the same date and parameters."""
    loads = dated_loads(state)
    if dated is None:
        return state.floor if (state.floor, state.loaded_with, loads) == (state.load_id, values, []) else None
    old = [one for one in loads if dated.supersedes(one)]
    if [(one.values, one.date) for one in old] != [(dated.values, dated.date)]:
        return None
    # Within a date the later load has the newest row of a key, so loading the same rows again may change what is shown.
    overtaken = state.key and any(one.date == dated.date and one.load > old[0].load for one in loads)
    return None if overtaken else old[0].load


def repeats_load(writer: TableWriter, load: int, new: Mapping[str, Sequence[DataFile]], key: Sequence[str]) -> bool:
    """`new` has the uncommitted files of the main table and of each side table, all in their stored columns."""
    pairs = []
    for name, files in new.items():
        table = writer.snapshot(name)
        if table is None or "_load_id" not in table.schema.names:
            return False
        old = [file for file in table.files if file.may_hold("_load_id", load, load)]
        alone = all(file.bounds.get("_load_id") == (load, load) for file in old)
        if alone and sum(file.rows for file in old) != sum(file.rows for file in files):
            return False
        pairs += [(table, old, files)] if old or files else []
    from pilake.lake.session import Session

    with Session(writer.lake, writer.scratch) as session, session.explained(f"Comparing the loads of {writer.table}"):
        return all(
            _same_rows(session, table, load, old, files, key if table.name == writer.table else ())
            for table, old, files in pairs
        )


def _same_rows(
    session: "Session", table: Snapshot, load: int, old: Sequence[DataFile], new: Sequence[DataFile], key: Sequence[str]
) -> bool:
    # A row that another tool has added has no load, and a new load would hide it.
    before = f"(FROM ({session.scan(table, old, table.schema)}) WHERE coalesce(_load_id, {load}) = {load})"
    now = f"({session.scan(table, new, table.schema)})"
    row = ", ".join(_hashable(column) for column in table.schema if column.name not in _LINEAGE)
    sums = "SELECT count(*), sum(hash(h)), sum(hash(hash(h, _row))) FROM (SELECT hash({}) AS h, _row FROM {})"
    (*rows_before, order_before), (*rows_now, order_now) = (session.row(sums.format(row, one)) for one in (before, now))
    if rows_before != rows_now:
        return False
    if order_before == order_now or not key or not set(key) <= set(table.schema.names):
        return True
    # Among rows with one key, the last one is shown, so their order is part of the data.
    return not session.count(f"(SELECT 1 FROM {now} GROUP BY {listed(key)} HAVING count(*) > 1)")


def _hashable(column: pa.Field) -> str:
    """DuckDB's own hash is sound only for values of up to 64 bits. Similar texts or wide decimals can share one."""
    name, kind = identifier(column.name), column.type
    if pa.types.is_primitive(kind) or (pa.types.is_decimal(kind) and kind.precision <= 18):
        return name
    return f"md5_number_lower({name if pa.types.is_binary(kind) else f'{name}::VARCHAR'})"
