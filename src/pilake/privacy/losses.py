"""Tells whether a table could be built again from its inputs without losing rows or history."""

from typing import Any

from pilake.lake.catalog import Lake
from pilake.lake.quoting import listed
from pilake.lake.selection import Selection, selection_of
from pilake.lake.session import Session, newest_of_each_key
from pilake.lake.snapshot import Snapshot
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import lineage
from pilake.pipeline.steps import DerivedStep, SourceStep
from pilake.privacy.applied import Applied

_FROM_THE_START = {"load": 0, "oldest": 1, "floor": 0, "replaced": {}, "void": []}


def baseline_of(lake: Lake, plan: Plan, step: DerivedStep) -> dict[str, dict[str, Any]]:
    """What each source of a table shows now. It is saved when the table holds nothing but what they give."""
    mains = filter(None, (lake.stored(source.outputs[0]) for source in _sources(plan, step)))
    return {
        main.name: {
            "table": main.id,
            "load": main.state.load_id,
            "oldest": _oldest_load(main),
            **{name: getattr(main.state, name) for name in ("floor", "replaced", "void")},
        }
        for main in mains
    }


def never_rebuilt(step: DerivedStep) -> str | None:
    """What a rebuild would lose because of the way the table is written, whatever its inputs hold."""
    mode = step.spec.write_mode
    if mode.versioned:
        return "its history"
    return "the rows that earlier runs appended" if mode.accumulates and not step.incremental else None


def rebuild_loss(session: Session, plan: Plan, step: DerivedStep, stored: Snapshot) -> str | None:
    """What a rebuild of a table that keeps rows may lose, in words. None means nothing."""
    applied = Applied.of(stored.state)
    if not stored.rows:
        return None
    if loss := never_rebuilt(step):
        return loss
    if applied.leftovers:
        return "the rows whose keys are no longer in its input"
    if stored.state.logic != step.code.digest():
        return "the rows that its earlier code made"
    if step.incremental and step.code.repeatable() is False:
        return "what its SQL took from the clock, from chance or from a file in earlier runs"
    for source in _sources(plan, step):
        main = session.lake.stored(source.outputs[0])
        repeats = step.spec.write_mode.accumulates and any(name in source.outputs for name in step.incremental)
        if main is None or _has_dropped_rows(session, source, main, applied.baseline.get(main.name), repeats):
            return f"what came from rows that {source.table} no longer shows"
    return None


def _sources(plan: Plan, step: DerivedStep) -> list[SourceStep]:
    return [one for one in lineage(plan, step.table) if isinstance(one, SourceStep)]


def _oldest_load(main: Snapshot) -> int:
    return min((file.bounds.get("_load_id", (1,))[0] for file in main.files), default=main.state.load_id + 1)


def _has_dropped_rows(
    session: Session, source: SourceStep, main: Snapshot, then: dict[str, Any] | None, repeats: bool
) -> bool:
    """Whether a source has shown a row since the baseline that it does not show now.

    With `repeats`, a row that came in two loads counts twice, as it does in a table that appends each load.
    """
    then, state = then or {**_FROM_THE_START, "table": main.id}, main.state
    if then["table"] != main.id or then["void"] != state.void:
        return True
    # Upkeep removes the oldest loads or, with a key, their superseded rows, and those cannot be compared any more.
    if source.spec.keep is not None and (_oldest_load(main) > then["oldest"] or (state.key and state.load_id > 1)):
        return True
    if state.load_id == then["load"] or (not state.key and state.floor <= 1 and not state.replaced):
        return False
    now = selection_of(main.name, main, main)
    since = Selection(main, main.files, main, then["floor"], then["replaced"])
    each_load = newest_of_each_key(now, f"greatest(_load_id, {then['load']})")
    columns = listed(name for name in main.schema.names if not name.startswith("_")) or "1"
    ever = f"SELECT {columns} FROM ({session.selected(since)}) {each_load}"
    shown = f"SELECT {columns} FROM ({session.selected(now)})"
    return bool(session.count(f"(({ever}) EXCEPT {'ALL' if repeats else ''} ({shown}))"))
