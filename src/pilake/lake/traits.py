"""What a writer must know of a table, beyond its rows, to size its files and to fill its log."""

from dataclasses import dataclass

from pilake.lake.snapshot import Snapshot
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import datasets_of, inputs_are_known, lineage, personal_of
from pilake.pipeline.steps import DerivedStep


@dataclass(frozen=True, kw_only=True)
class Traits:
    patched: bool = False  # Runs rewrite the files that hold a changed row, so its files are kept small.
    personal: bool = True  # Its values stay out of the log.


UNKNOWN = Traits()


def traits_of(plan: Plan, table: str) -> Traits:
    """A table counts as personal unless the plan shows all that it is made from."""
    steps = lineage(plan, table)
    if not steps:
        return UNKNOWN
    mode = steps[0].spec.write_mode if isinstance(steps[0], DerivedStep) else None
    hidden = not all(inputs_are_known(plan, step) for step in steps)
    return Traits(patched=bool(mode and (mode.keyed or mode.grouped)), personal=hidden or any(map(personal_of, steps)))


def is_still_personal(plan: Plan, table: Snapshot | None) -> bool:
    """Its code no longer reads personal data, and has not yet replaced the rows that were made from some."""
    return bool(table and table.state.privacy and not datasets_of(plan, table.name))
