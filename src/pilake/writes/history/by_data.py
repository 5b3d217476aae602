"""Versions dated by the data: a key's history is worked out afresh from all its observations."""

from pilake.lake.commits import Change
from pilake.lake.quoting import identifier, listed
from pilake.writes.history.load import Dimension
from pilake.writes.history.observations import LIVE, find_observations, observations_schema, observations_table
from pilake.writes.target import Target, differs, same


def plan_versions(target: Target, d: Dimension) -> dict[str, Change]:
    session, key = target.session, listed(d.key)
    table, schema = observations_table(target.table), observations_schema(target, d)
    known = target.rows(schema, table)
    d.memory["late"] = [*d.memory.get("late", []), *d.new]
    find_observations(target, d, known)

    seen = f"""FROM {known} o SEMI JOIN _observed USING ({key}) ANTI JOIN _observed n USING ({key}, _at)
               UNION ALL BY NAME SELECT * EXCLUDE (_contradicts) FROM _observed"""
    if target.spec.deletes == "purge":  # only the last delete stays, to keep earlier rows from coming back
        last_delete = f"max(_at) FILTER (NOT {LIVE}) OVER (PARTITION BY {key})"
        seen = f"FROM ({seen}) QUALIFY coalesce(_at >= {last_delete}, true)"
    session.keep("_seen", seen)
    session.keep("_old", f"FROM {d.stored} t SEMI JOIN _observed USING ({key})")
    session.keep("_spans", _spans(d))
    session.keep("_versions", _versions(d))

    if not session.count("_observed") and not target.fresh:
        return {}
    if target.spec.deletes == "purge":
        return {table: target.replacing(schema, "_observed", d.key, "FROM _seen", table)}
    return {
        table: target.replacing(
            schema, "_observed", [*d.key, "_at"], "SELECT * EXCLUDE (_contradicts) FROM _observed", table
        )
    }


def _spans(d: Dimension) -> str:
    """One row for each stretch of time in which a key exists and its tracked values stay the same."""
    window = f"OVER (PARTITION BY {listed(d.key)} ORDER BY _at)"
    changes = "".join(f" OR {name} IS DISTINCT FROM lag({name}) {window}" for name in map(identifier, d.track))
    turns = f"FROM _seen QUALIFY ({LIVE}) IS DISTINCT FROM lag({LIVE}) {window}{changes}"
    return f"FROM (SELECT *, lead(_at) {window} AS _until FROM ({turns})) WHERE {LIVE}"


def _versions(d: Dimension) -> str:
    key = listed(d.key)
    recency = "if(_kind = 'returned', TIMESTAMPTZ '-infinity', _at)"  # a return repeats an older row
    whole_key = {name: f"arg_max_null({identifier(name)}, {recency})" for name in d.overwritten}
    for name in d.ignore:
        whole_key[name] = f"{'arg_min' if name in d.memory['late'] else 'arg_min_null'}({identifier(name)}, _at)"
    aggregates = "".join(f", {value} AS {identifier(name)}" for name, value in whole_key.items())
    columns = ", ".join(f"{'k' if name in whole_key else 's'}.{identifier(name)}" for name in d.data)
    # A version keeps the surrogate key of the stored version that starts within it, even if its start moves back.
    inherited = f"""
        SELECT {listed(d.key, "s")}, s._at, arg_min(o._sk, o._valid_from) AS _sk
        FROM _spans s JOIN _old o ON {same("s", "o", d.key)}
        WHERE o._valid_from >= s._at AND (s._until IS NULL OR o._valid_from < s._until) GROUP BY ALL"""
    number = f"row_number() OVER (PARTITION BY i._sk IS NULL ORDER BY {listed(d.key, 's')}, s._at)"
    return f"""
        SELECT {columns}, coalesce(i._sk, {d.last_sk} + {number}) AS _sk,
            row_number() OVER (PARTITION BY {listed(d.key, "s")} ORDER BY s._at) AS _version,
            s._at AS _valid_from, s._until AS _valid_to, s._until IS NULL AS _is_current,
            if(o._sk IS NULL OR {differs("k", "o", d.overwritten)}, {d.now}, o._updated_at) AS _updated_at
        FROM _spans s
        JOIN (SELECT {key}{aggregates} FROM _seen WHERE {LIVE} GROUP BY {key}) k ON {same("s", "k", d.key)}
        LEFT JOIN ({inherited}) i ON {same("s", "i", [*d.key, "_at"])}
        LEFT JOIN (FROM _old WHERE _version = 1) o ON {same("s", "o", d.key)}"""
