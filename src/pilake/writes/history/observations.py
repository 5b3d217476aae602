"""Every observation of a key, kept in a side table, so that a late row can split a version.

`_kind` is `row` or `deleted` for what a load said, and `absent` or `returned` for what a full load implied.
"""

from datetime import datetime

import pyarrow as pa

from pilake.errors import DataError
from pilake.lake.quoting import identifier, listed
from pilake.lake.types import TIMESTAMP
from pilake.writes.history.load import TICK, Dimension, instant
from pilake.writes.target import Target, differs, same

LIVE = "_kind IN ('row', 'returned')"


def observations_table(table: str) -> str:
    return f"{table}__observations"


def observations_schema(target: Target, d: Dimension) -> pa.Schema:
    columns = [*(d.schema.field(name) for name in d.data), pa.field("_at", TIMESTAMP), pa.field("_kind", pa.string())]
    return target.schema_with(pa.schema(columns), observations_table(target.table))


def find_observations(target: Target, d: Dimension, known: str) -> None:
    """Make `_observed`: the observations that this load adds or corrects."""
    session, deletes = target.session, target.spec.deletes
    said = f"SELECT {listed(d.given)}, _at, 'row' AS _kind FROM _load WHERE NOT _deleted"
    if deletes != "keep":
        said += f" UNION ALL BY NAME SELECT {listed(d.key)}, _at, 'deleted' AS _kind FROM _load WHERE _deleted"
    session.define("_said", said)
    purged = f"NOT EXISTS (FROM {known} p WHERE {same('p', 's', d.key)} AND NOT p.{LIVE} AND p._at >= s._at)"
    # A column added later is NULL in earlier observations, so giving it a value contradicts nothing.
    contradictions = [
        differs("s", "o", [name]) + (f" AND o.{identifier(name)} IS NOT NULL" if name in d.memory["late"] else "")
        for name in (*d.track, "_kind")
    ]
    contradicts = f"o._kind IN ('row', 'deleted') AND ({' OR '.join(contradictions)})"
    session.keep(
        "_observed",
        f"""SELECT s.*, coalesce({contradicts}, false) AS _contradicts
            FROM _said s LEFT JOIN {known} o ON {same("s", "o", [*d.key, "_at"])}
            WHERE {differs("s", "o", [*d.given, "_kind"])} AND {purged if deletes == "purge" else "true"}""",
    )
    if not target.spec.restate and (count := session.count("_observed WHERE _contradicts")):
        raise DataError(
            f"{target.table}: {count} row(s) conflict with an earlier load: the same key and {d.as_of}, and other "
            "tracked values. Nothing was written.",
            f"Give the change a later {d.as_of}, or set `restate: true` to let a load correct the past.",
        )
    if deletes != "keep" and not target.partial:
        _add_absences(target, d, known)


def _add_absences(target: Target, d: Dimension, known: str) -> None:
    """A full load whose rows share one instant is a snapshot of that instant, and snapshots may come in any order."""
    first, last = target.session.row("SELECT min(_at), max(_at) FROM _load")
    earlier = d.memory.get("snapshots", [])
    if first is None or first != last or earlier is None:
        d.memory["snapshots"] = None
        _absent_now(target, d, known, last)
        return
    moments = sorted(map(datetime.fromisoformat, earlier))
    d.memory["snapshots"] = [moment.isoformat() for moment in sorted({*moments, last})]
    if moments and last == moments[-1]:
        _absent_now(target, d, known, last)
    elif last not in moments:
        _absent_in_snapshot(target, d, known, last, next((moment for moment in moments if moment > last), None))


def _absent_in_snapshot(target: Target, d: Dimension, known: str, moment: datetime, following: datetime | None) -> None:
    key = listed(d.key)
    _add(
        target,
        f"""SELECT {key}, {instant(moment)} AS _at, 'absent' AS _kind
            FROM {_newest(d, f"(FROM {known} WHERE _at <= {instant(moment)})")}
            ANTI JOIN {_present(d)} USING ({key}) WHERE {LIVE} AND _at < {instant(moment)}""",
    )
    if following:
        _add(
            target,
            f"""SELECT {key}, {instant(following)} AS _at, 'absent' AS _kind
                FROM _load ANTI JOIN (FROM {known} WHERE _at = {instant(following)}) USING ({key})""",
        )


def _absent_now(target: Target, d: Dimension, known: str, newest: datetime | None) -> None:
    """The data does not say when a key left or came back, so that is dated by the newest instant seen."""
    key = listed(d.key)
    horizon = max(filter(None, (newest, target.session.row(f"SELECT max(_at) FROM {known}")[0])), default=None)
    if horizon is None:
        return
    when = f"greatest({instant(horizon)}, o._at + INTERVAL {TICK.microseconds} MICROSECOND)"
    target.session.keep("_last", f"FROM {_newest(d, known)}")
    _add(
        target,
        f"SELECT {key}, {when} AS _at, 'absent' AS _kind FROM _last o ANTI JOIN {_present(d)} USING ({key}) "
        f"WHERE {LIVE}",
    )
    _add(
        target,
        f"""SELECT {listed(d.given, "s")}, {when} AS _at, 'returned' AS _kind
            FROM _last o JOIN {_newest(d, "_said")} s ON {same("s", "o", d.key)}
            WHERE o._kind = 'absent' AND s._kind = 'row'
                AND (s._at < o._at OR s._at = o._at AND {target.spec.deletes == "purge"})""",
    )


def _newest(d: Dimension, observations: str) -> str:
    return f"(FROM {observations} QUALIFY _at = max(_at) OVER (PARTITION BY {listed(d.key)}))"


def _present(d: Dimension) -> str:
    return f"(SELECT {listed(d.key)} FROM _load UNION ALL FROM {d.not_deleted})"


def _add(target: Target, rows: str) -> None:
    target.session.run(f"INSERT INTO _observed BY NAME {rows}")
