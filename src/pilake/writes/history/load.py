"""Validates a load for a history table, and sorts its columns by what a change in them means."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.lake.quoting import identifier, listed
from pilake.lake.types import TIMESTAMP, describe
from pilake.writes.target import Target

VERSION_COLUMNS = pa.schema(
    [
        ("_sk", pa.int64()),
        ("_version", pa.int64()),
        ("_valid_from", TIMESTAMP),
        ("_valid_to", TIMESTAMP),
        ("_is_current", pa.bool_()),
        ("_updated_at", TIMESTAMP),
    ]
)
TICK = timedelta(microseconds=1)


@dataclass(frozen=True, kw_only=True)
class Dimension:
    """The load is the relation `_load`: the result's columns, `_deleted`, and `_at` with `as_of`."""

    schema: pa.Schema  # the table's, after this load
    key: list[str]
    track: list[str]
    overwritten: list[str]  # type 1
    ignore: list[str]
    as_of: str | None
    given: list[str]  # the columns in the load
    new: list[str]  # those of them that the table does not have yet
    stored: str  # SQL for the table's rows
    not_deleted: str  # SQL for keys that are absent from the load without being deleted
    now: str  # this load's instant, in SQL
    last_sk: int
    memory: dict[str, Any]  # saved in the table's state

    @property
    def data(self) -> list[str]:
        return [name for name in self.schema.names if name not in VERSION_COLUMNS.names]

    @property
    def current(self) -> str:
        return f"(FROM {self.stored} WHERE _is_current)"


def instant(moment: datetime) -> str:
    return f"TIMESTAMPTZ '{moment.isoformat()}'"


def read_load(target: Target, rows: str) -> Dimension:
    session, spec, stored = target.session, target.spec, target.stored()
    available = session.schema(rows)
    # Lineage such as _load_id differs in every load, and would look like a change.
    given = [name for name in available.names if not name.startswith("_") or name == "_rescued"]
    key = target.columns(spec.key, given, "key")
    ignore = target.columns(spec.ignore, given, "ignore")
    as_of = target.columns([spec.as_of], available.names, "as_of")[0] if spec.as_of else None
    rest = [name for name in given if name not in (*key, *ignore, as_of)]
    track = (
        [name for name in rest if name != "_rescued"]
        if spec.track is None
        else target.columns(spec.track, given, "track")
    )
    memory: dict[str, Any] = dict(stored.state.history) if stored else {"key": key, "by_data": bool(as_of)}
    if (memory.get("key"), memory.get("by_data")) != (key, bool(as_of)):
        raise ConfigError(
            f"{target.table} was built with another `write`, `key` or `as_of`.",
            f"Put the setting back, or start the table again with `pilake rebuild {target.table}`.",
        )

    session.define("_typed", target.as_stored(rows))
    _define_load(target, given, key, as_of)
    incoming = [column for column in session.schema("_load") if column.name in given]
    schema = target.schema_with(pa.schema([*incoming, *VERSION_COLUMNS]))
    now = datetime.now(UTC)
    if "at" in memory:  # a worker's clock may be behind the last one's
        now = max(now, datetime.fromisoformat(memory["at"]) + TICK)
    not_deleted = [f"SELECT {listed(key)} FROM ({query})" for query in ("FROM _load LIMIT 0", *target.not_deleted)]
    return Dimension(
        schema=schema,
        key=key,
        track=track,
        overwritten=[name for name in rest if name not in track],
        ignore=ignore,
        as_of=as_of,
        given=given,
        new=[name for name in given if stored and name not in stored.schema.names],
        stored=target.rows(schema),
        not_deleted=f"({' UNION ALL '.join(not_deleted)})",
        now=instant(now),
        last_sk=target.writer.state.last_sk,
        memory={**memory, "at": now.isoformat()},
    )


def _define_load(target: Target, given: list[str], key: list[str], as_of: str | None) -> None:
    session = target.session
    target.refuse_nulls("_typed", key, "key")
    columns = f"{listed(given)}, coalesce(({target.spec.deleted_when or 'false'}\n), false) AS _deleted"
    if as_of:
        kind = session.schema("_typed").field(as_of).type
        if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
            raise ConfigError(
                f"`as_of` of {target.table} is {describe(kind)}.",
                f"Cast {as_of} to a date or a timestamp in the query.",
            )
        target.refuse_nulls("_typed", [as_of], "as_of")
        columns += f", CAST({identifier(as_of)} AS TIMESTAMPTZ) AS _at"
    with session.explained(f"`deleted_when` of {target.table}"):
        session.define("_load", f"SELECT {columns} FROM _typed")
    identity = [*key, "_at"] if as_of else key
    if target.repeated("_load", identity):
        session.keep("_distinct", "SELECT DISTINCT * FROM _load")
        session.define("_load", "FROM _distinct")
        if conflicts := target.repeated("_load", identity):
            raise DataError(
                f"{target.table}: {conflicts} value(s) of the key ({', '.join(key)}) have duplicate rows that differ"
                f"{' at the same ' + as_of if as_of else ''}, so nothing was written.",
                "Keep one row of each" + ("." if as_of else ", or date the rows with `as_of`."),
            )
