"""Versions dated by the run: a load is compared with the current versions."""

from pilake.lake.commits import Change
from pilake.lake.quoting import identifier, listed
from pilake.writes.history.load import Dimension
from pilake.writes.target import Target, differs, same


def first_versions(d: Dimension) -> str:
    return f"""
        SELECT {listed(d.given)}, {d.last_sk} + row_number() OVER () AS _sk, 1 AS _version, {d.now} AS _valid_from,
               true AS _is_current, {d.now} AS _updated_at
        FROM _load WHERE NOT _deleted"""


def plan_versions(target: Target, d: Dimension) -> dict[str, Change]:
    session, key = target.session, listed(d.key)
    # An ignored column that is new has no first value yet, so this load gives it one in every version.
    overwritten = d.overwritten + [name for name in d.ignore if name in d.new]
    near = session.scan(target.stored(), target.candidates("_load", d.key), d.schema)
    session.keep(
        "_changed",
        f"""SELECT s.*, t._sk IS NULL AS _unknown, t._sk IS NULL OR {differs("s", "t", d.track)} AS _opens
            FROM _load s LEFT JOIN (FROM ({near}) WHERE _is_current) t ON {same("s", "t", d.key)}
            WHERE NOT s._deleted AND (t._sk IS NULL OR {differs("s", "t", d.track + overwritten)})""",
    )
    session.keep("_gone", _gone(target, d))
    touched = f"(SELECT {key} FROM _changed UNION ALL FROM _gone)"
    session.keep("_old", f"FROM {d.stored} t SEMI JOIN {touched} USING ({key})")
    kept = f"(FROM _old ANTI JOIN _gone USING ({key}))" if target.spec.deletes == "purge" else "_old"
    session.keep("_versions", f"{_earlier(d, kept, overwritten)} UNION ALL BY NAME {_opened(d, overwritten)}")
    return {}


def _gone(target: Target, d: Dimension) -> str:
    key = listed(d.key)
    keys = f"SELECT DISTINCT {key} FROM {d.stored if target.spec.deletes == 'purge' else d.current} t"
    if target.spec.deletes == "keep":
        return f"{keys} LIMIT 0"
    if target.partial:
        return f"{keys} SEMI JOIN (FROM _load WHERE _deleted) USING ({key})"
    if target.spec.deletes == "close" and _has_every_current_key(target, d):
        return f"{keys} LIMIT 0"
    return f"{keys} ANTI JOIN (SELECT {key} FROM _load WHERE NOT _deleted UNION ALL FROM {d.not_deleted}) USING ({key})"


def _has_every_current_key(target: Target, d: Dimension) -> bool:
    """Whether the load has them all. Counting is cheaper than a join."""
    count = target.session.count
    return count(d.current) == count("_load WHERE NOT _deleted") - count("_changed WHERE _unknown")


def _earlier(d: Dimension, versions: str, overwritten: list[str]) -> str:
    """The versions that exist, with type 1 values written through. Only the current one's end date can move."""
    loaded = "c._opens IS NOT NULL"
    ends = f"o._is_current AND (c._opens OR NOT {loaded})"
    values = "".join(f"if({loaded}, c.{name}, o.{name}) AS {name}, " for name in map(identifier, overwritten))
    return f"""
        SELECT o.* REPLACE ({values}
            if({ends}, {d.now}, o._valid_to) AS _valid_to,
            o._is_current AND NOT ({ends}) AS _is_current,
            if({loaded} AND {differs("c", "o", overwritten)}, {d.now}, o._updated_at) AS _updated_at)
        FROM {versions} o LEFT JOIN _changed c ON {same("o", "c", d.key)}"""


def _opened(d: Dimension, overwritten: list[str]) -> str:
    first = [name for name in d.ignore if name not in overwritten]
    values = "".join(f"if(o._sk IS NULL, c.{name}, o.{name}) AS {name}, " for name in map(identifier, first))
    return f"""
        SELECT {listed((name for name in d.given if name not in first), "c")}, {values}
            {d.last_sk} + row_number() OVER (ORDER BY {listed(d.key, "c")}) AS _sk,
            coalesce(o._version, 0) + 1 AS _version, {d.now} AS _valid_from, true AS _is_current,
            if(o._sk IS NULL OR {differs("c", "o", overwritten)}, {d.now}, o._updated_at) AS _updated_at
        FROM _changed c
        LEFT JOIN (FROM _old QUALIFY _version = max(_version) OVER (PARTITION BY {listed(d.key)})) o
            ON {same("o", "c", d.key)}
        WHERE c._opens"""
