"""A rebuild of the rows that match a condition: the stored ones give way to those of the result."""

from collections.abc import Callable
from dataclasses import replace

from pilake.lake.quoting import listed
from pilake.writes.result import define_result
from pilake.writes.retraction import Retraction
from pilake.writes.target import Outcome, Target


def prepare_matching(target: Target, sql: str, prepare: Callable[[Target, str], Outcome]) -> Outcome:
    """With a key, a row is rebuilt if it matches as stored or as it comes out now, so no key is lost or doubled."""
    session, spec, report, stored = target.session, target.spec, target.report, target.stored()
    assert stored is not None
    result = define_result(session, sql, streams=not spec.key)
    given = session.schema(result).names
    key = target.columns(spec.key, [name for name in given if name in stored.schema.names], "key")
    # Once the matching rows are out, every write mode comes down to adding their successors.
    adding = spec.model_copy(update={"write": "upsert" if key else "append", "by": []})
    chosen = f"({target.where}\n)"
    read = [name for name in stored.schema.names if name in key or name in chosen.lower()] or stored.schema.names

    session.run("BEGIN")  # The clock stands still in a transaction, so a condition with now() draws one line.
    with session.explained(f"The condition on {target.table}"):
        if key:
            sides = (
                f"SELECT {listed(key)} FROM {rows} WHERE {chosen}" for rows in (result, target.rows(stored.schema))
            )
            session.keep("_matching_keys", " UNION ".join(sides))
            chosen = f"({chosen} OR ({listed(key)}) IN (FROM _matching_keys))"
        session.keep("_matching", f"FROM {result} WHERE {chosen}")
        remainder = Retraction(chosen, read).apply(replace(target, spec=adding, partial=True, where=None))
    session.run("COMMIT")

    outcome = remainder.completed(prepare(remainder, "FROM _matching"))
    if not (remainder.remains or report.read):
        report.warn("No row matches the condition.")
    elif odd := sorted(set(stored.schema.names) ^ set(given)):
        report.warn(f"Only some rows have the column(s) {', '.join(odd)}, and the others hold NULL there.")
    return outcome
