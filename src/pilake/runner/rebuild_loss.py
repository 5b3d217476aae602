"""Tells whether an incremental table could be rebuilt unasked, with nothing lost but what its inputs took back."""

from pilake.lake.state import State
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, stored_name
from pilake.runner.inputs import Inputs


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
        selection, source = inputs.selections[name], plan.owners.get(stored_name(name))
        seen, floor = state.seen.get(selection.snapshot.name, {}), max(selection.main.state.floor, 1)
        oldest = min((file.bounds.get("_load_id", (1,))[0] for file in selection.snapshot.files), default=1)
        trims = isinstance(source, SourceStep) and source.spec.keep is not None and not selection.key
        if (trims and oldest > floor) or floor > seen.get("floor", 1) or seen.get("table") != selection.main.id:
            return f"what came from loads that {name} no longer shows"
        if selection.key and accumulates:
            return f"the earlier rows of each key of {name}"
    return None
