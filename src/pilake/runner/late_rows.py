"""A row that waited for its dimension row was computed without it. This looks its values up again."""

from pilake.lake.quoting import listed, not_distinct
from pilake.pipeline.columns import sources_of
from pilake.pipeline.steps import DerivedStep
from pilake.runner.inputs import Inputs
from pilake.writes.result import define_result
from pilake.writes.target import Target


def look_up_again(step: DerivedStep, inputs: Inputs, personal: bool, target: Target, rows: str) -> None:
    """`rows` is a temporary table of them. Personal inputs are read only through the policy, so those just warn."""
    session, sources = target.session, sources_of(step.code, inputs.columns(step))
    names, stale = session.schema(rows).names, 0
    if sources is None or not step.incremental:
        referenced = {check.referenced_table for check in step.spec.checks}
        stale = session.count(rows) if referenced & set(step.inputs) else 0
    else:
        tables = {name: {one.rpartition(".")[0] for one in sources.get(name, ())} for name in names}
        looked_up = [name for name in names if tables[name] - set(step.incremental)]
        own = [name for name in names if tables[name] and name not in looked_up]
        if looked_up:
            stale = (
                _refresh(step, inputs, target, rows, own, looked_up) if own and not personal else session.count(rows)
            )
    if stale:
        target.report.warn(
            f"{stale:,} row(s) that `references` had rejected have come in as they were first computed, so what the "
            f"code looks up for them may be missing. To compute them again, use `pilake rebuild {step.table} --where`."
        )


def _refresh(step: DerivedStep, inputs: Inputs, target: Target, rows: str, own: list[str], looked_up: list[str]) -> int:
    """Run the SQL over every load, and find each row there by its own columns. Gives how many were not found once."""
    session, whole = target.session, inputs.from_the_start()
    for name in step.incremental:
        session.define(name, session.selected(whole.selections[name]))
    result = define_result(session, step.code.queries()[0], streams=True)
    same = not_distinct("t", "r", own)
    found = f"SELECT DISTINCT {listed([*own, *looked_up])} FROM {result} t SEMI JOIN {rows} r ON {same}"
    session.keep("_found", f"FROM ({found}) QUALIFY count(*) OVER (PARTITION BY {listed(own)}) = 1")
    for name in step.incremental:
        session.define(name, session.selected(inputs.selections[name]))
    missing = f"{rows} r ANTI JOIN _found t ON {same}"
    count = session.count(missing)
    fresh = f"SELECT r.* EXCLUDE ({listed(looked_up)}), {listed(looked_up, 't')} FROM {rows} r JOIN _found t ON {same}"
    session.keep(rows, f"{fresh} UNION ALL BY NAME SELECT r.* FROM {missing}")
    return count
