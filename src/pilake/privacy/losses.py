"""Tells whether a table could be built again from its inputs without losing rows or history."""

from typing import Any

from pilake.lake.catalog import Lake
from pilake.lake.quoting import listed
from pilake.lake.selection import Selection, selection_of
from pilake.lake.selection_sql import newest_of_each_key
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.pipeline.names import stored_column
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import lineage
from pilake.pipeline.steps import DerivedStep, SourceStep
from pilake.privacy.applied import Applied

_FROM_THE_START = {"load": 0, "oldest": 1, "floor": 0, "replaced": {}, "void": []}


def baseline_of(lake: Lake, plan: Plan, step: DerivedStep) -> dict[str, dict[str, Any]]:
    """How each table upstream stands now. It is saved when the table holds nothing but what they give."""
    baseline: dict[str, dict[str, Any]] = {}
    for main in filter(None, (lake.stored(one.outputs[0]) for one in lineage(plan, step.table)[1:])):
        baseline[main.name] = {"logic": main.state.logic}
        if main.name.startswith("bronze."):
            rules = {name: getattr(main.state, name) for name in ("floor", "replaced", "superseded", "void")}
            baseline[main.name] = {"table": main.id, "load": main.state.load_id, "oldest": _oldest_load(main), **rules}
    return baseline


def never_rebuilt(step: DerivedStep) -> str | None:
    """What a rebuild would lose because of the way the table is written, whatever its inputs hold."""
    mode = step.spec.write_mode
    if mode.versioned:
        return "its history"
    if step.dated and mode.keeps_rows:
        return "the rows of its other dates"
    return "the rows that earlier runs appended" if mode.accumulates and not step.incremental else None


def rebuild_loss(session: Session, plan: Plan, step: DerivedStep, stored: Snapshot) -> str | None:
    """What a rebuild of a table that keeps rows may lose, in words. None means nothing."""
    applied = Applied.of(stored.state)
    if not stored.rows:
        return None
    if loss := never_rebuilt(step):
        return loss
    if applied.stale_keys:
        return "the rows whose keys are no longer in its input"
    if stored.state.logic != step.code.digest() or (step.params and applied.recoded):
        return "the rows that its earlier code made"
    if step.incremental and step.code.repeatable() is False:
        return "what its SQL took from the clock, from chance or from a file in earlier runs"
    return _loss_upstream(session, plan, step, stored)


def _loss_upstream(session: Session, plan: Plan, step: DerivedStep, stored: Snapshot) -> str | None:
    baseline, upstream = Applied.of(stored.state).baseline, lineage(plan, step.table)[1:]
    has_new_loads = False
    for source in (one for one in upstream if isinstance(one, SourceStep)):
        main = session.lake.stored(source.outputs[0])
        then = baseline.get(source.outputs[0], {**_FROM_THE_START, "table": main and main.id})
        if main is None or _has_dropped_rows(session, step, source, main, then):
            return f"what came from rows that {source.table} no longer shows"
        has_new_loads |= main.state.load_id > max(then["load"], 1)
        watermark = stored.state.seen.get(main.name, {}).get("load", 0)
        if step.incremental and watermark > max(then["load"], 1) and step.code.merges_rows():
            return "rows that its SQL would merge with those of other loads"
    for other in (one for one in upstream if isinstance(one, DerivedStep)):
        built = session.lake.stored(other.table)
        recoded = built is None or baseline.get(other.table, {}).get("logic", built.state.logic) != built.state.logic
        replaces_rows = has_new_loads and (other.spec.write_mode.keyed or other.code.merges_rows())
        if recoded or replaces_rows or other.dated or other.params or other.code.repeatable() is False:
            return f"what came from rows that {other.table} may no longer show"
    return None


def _oldest_load(main: Snapshot) -> int:
    return min((file.bounds.get("_load_id", (1,))[0] for file in main.files), default=main.state.load_id + 1)


def _has_dropped_rows(
    session: Session, step: DerivedStep, source: SourceStep, main: Snapshot, then: dict[str, Any]
) -> bool:
    """Whether a source has shown a row since the baseline that it does not show now.

    For a table that appends each load, a row that came in two loads counts twice. For an upsert whose key the source
    has too, a row that was only updated is still there.
    """
    state, key = main.state, list(map(stored_column, step.spec.key))
    repeats = step.spec.write_mode.accumulates and any(name in source.outputs for name in step.incremental)
    if then["table"] != main.id or then["void"] != state.void:
        return True
    # Upkeep removes the oldest loads or, with a key, their superseded rows, and those cannot be compared any more.
    if source.spec.keep is not None and (_oldest_load(main) > then["oldest"] or (state.key and state.load_id > 1)):
        return True
    if state.load_id == then["load"] or (
        not state.key and state.floor <= 1 and not (state.replaced or state.superseded)
    ):
        return False
    now = selection_of(main.name, main, main)
    since = Selection(main, main.files, main, then["floor"], then["replaced"], superseded=then.get("superseded", []))
    each_load = newest_of_each_key(now, f"greatest(_load_id, {then['load']})")
    own = [name for name in main.schema.names if not name.startswith("_")]
    columns = listed(key if key and set(key) <= set(own) else own) or "1"
    ever = f"SELECT {columns} FROM ({session.selected(since)}) {each_load}"
    shown = f"SELECT {columns} FROM ({session.selected(now)})"
    return bool(session.count(f"(({ever}) EXCEPT {'ALL' if repeats else ''} ({shown}))"))
