"""Tells whether an incremental table could be rebuilt unasked, with nothing lost but what its inputs took back."""

from pilake.lake.selection import Selection
from pilake.lake.state import State
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, stored_name
from pilake.runner.inputs import Inputs

EARLIER_ROWS = "the earlier rows of each key of {}"


def rebuild_loss(plan: Plan, step: DerivedStep, inputs: Inputs, state: State) -> str | None:
    """What may be lost, in words. None means nothing."""
    accumulates = step.spec.write_mode.accumulates
    if state.logic != step.code.digest():
        return "the rows that its earlier code or parameters made"
    if step.dated or step.code.repeatable() is False:
        return "what its code took from the date, the clock, chance or a file in earlier runs"
    if accumulates and step.code.merges_rows():
        return "rows that its SQL would merge with those of other loads"
    for name in step.incremental:
        selection = inputs.selections[name]
        if has_lost_loads(plan, name, selection, state):
            return f"what came from loads that {name} no longer shows"
        if selection.key and accumulates and not selection.each_date:
            return EARLIER_ROWS.format(name)
    return None


def has_lost_loads(plan: Plan, name: str, selection: Selection, state: State) -> bool:
    """Whether an input no longer shows some loads that the table has read. `state` is the table's."""
    seen, floor = state.seen.get(selection.snapshot.name, {}), max(selection.main.state.floor, 1)
    oldest = min((file.bounds.get("_load_id", (1,))[0] for file in selection.snapshot.files), default=1)
    # With a key, upkeep leaves the newest row of each, so even the oldest load may be there in part.
    trimmed = is_trimmed(plan, name) and (selection.each_date or (not selection.key and oldest > floor))
    return trimmed or floor > seen.get("floor", 1) or seen.get("table") != selection.main.id


def is_trimmed(plan: Plan, name: str) -> bool:
    source = plan.owners.get(stored_name(name))
    return isinstance(source, SourceStep) and source.spec.keep is not None
