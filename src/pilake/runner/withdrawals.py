"""Makes an incremental table follow what its inputs take back: a corrected date, or a corrected file.

The rule is "prove, or rebuild". Where the SQL provably carries `_date` or `_source`, the rows with the corrected values
are taken out and made again. Otherwise the table is rebuilt, and it stops if that would lose rows.
"""

from dataclasses import dataclass, field, replace

from pilake.errors import DataError
from pilake.lake.dated_loads import DATE, dated_loads, dates_since
from pilake.lake.quoting import identifier, literal
from pilake.lake.report import Report
from pilake.lake.selection import Selection, selection_of
from pilake.lake.state import State
from pilake.pipeline.carriers import carriers, pinned
from pilake.pipeline.code import Code
from pilake.pipeline.names import stored_column
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, stored_name
from pilake.runner.inputs import Inputs
from pilake.writes.retraction import Retraction
from pilake.writes.target import Outcome, Target

SOURCE = "_source"


@dataclass(frozen=True)
class Following:
    """How one build keeps up with its inputs."""

    inputs: Inputs
    carriers: dict[str, list[str]] = field(default_factory=dict)  # What is proved of the code as it is now.
    retraction: Retraction | None = None
    rebuild: bool = False
    load_by_load: bool = False  # The loads' results may replace each other, so they cannot be read together.

    def carriers_of(self, state: State, logic: str) -> dict[str, list[str]]:
        """What is proved both of the present code and of the rows that a table has stored."""
        if not state.seen or (state.carriers is None and state.logic == logic):
            return self.carriers
        stored = state.carriers or {}
        return {
            column: both
            for column, now in self.carriers.items()
            if (both := [n for n in now if n in stored.get(column, ())])
        }


def follow(plan: Plan, step: DerivedStep, inputs: Inputs, state: State, report: Report) -> Following:
    mode = step.spec.write_mode
    if not (step.incremental and inputs.has_work) or mode.versioned:  # A correction is one more observation.
        return Following(inputs, state.carriers or {})
    following = Following(inputs, _proofs(step, inputs))
    proved = following.carriers_of(state, step.code.digest())
    withdrawn = {name: found for name in step.incremental if (found := _withdrawn(name, inputs))}
    if mode.grouped:
        if by_date := [name for name in proved.get(DATE, ()) if name in map(stored_column, step.spec.by)]:
            # A date may have several loads, and its rows are replaced as one.
            name = step.incremental[0]
            dates = dates_since(inputs.selections[name].main.state, inputs.watermarks[name], corrected=False)
            return _retracting(following, name, DATE, by_date[0], dates)
        following = replace(following, load_by_load=_one_load_a_run(plan, step, inputs, report))
    if not withdrawn:
        _warn_of_earlier_dates(step, inputs, report)
        return following
    name, (column, values) = next(iter(withdrawn.items()))
    if proved.get(column) and not mode.keyed:  # A key that is taken out may uncover its row in another load.
        return _retracting(following, name, column, proved[column][0], values)
    what = f"{name} has {len(values):,} corrected {'date' if column == DATE else 'file'}(s)"
    if mode.grouped:
        report.warn(
            f"{what}. Values of `by` that the correction no longer has keep their old rows. "
            f"To have those removed, select {column} too."
        )
        return following
    if loss := _rebuild_loss(plan, step, inputs, state):
        proof = "" if mode.keyed else f" If its SQL selects {column}, later corrections need no rebuild."
        raise DataError(
            f"{what} that {step.table} has read before, and it cannot be proved which of its rows they gave. "
            f"A rebuild may lose {loss}, so the table was left as it is.",
            f"To accept that, run `pilake rebuild {step.table} --yes`.{proof}",
        )
    report.count("rebuilt for a correction")
    return replace(following, inputs=inputs.from_the_start(), rebuild=True)


def without_pinned_rows(target: Target, code: Code, outcome: Outcome) -> Outcome:
    """For an empty result with `write: replace`. If the query says which values it is about, their rows go."""
    values = pinned(code, target.spec.by)
    if not values:
        target.report.warn(
            "The result is empty, so it replaced nothing. For a day that has lost all its rows to lose them here too, "
            f"fix the day in the SQL, as in WHERE {target.spec.by[0]} = '{{{{ ds }}}}'."
        )
        return outcome
    condition = " AND ".join(f"{identifier(name)} = {value}" for name, value in values.items())
    return Retraction(condition, list(values)).apply(target).completed(outcome)


def _proofs(step: DerivedStep, inputs: Inputs) -> dict[str, list[str]]:
    """Under a bronze key, a row of one date or file hides that of another, so nothing is proved."""
    name, *others = step.incremental
    if others or inputs.selections[name].key:
        return {}
    columns = {other: inputs.selections[other].snapshot.schema.names for other in step.inputs}
    found = {one: carriers(step.code, columns, name, one) for one in (DATE, SOURCE) if one in columns[name]}
    return {column: names for column, names in found.items() if names}


def _withdrawn(name: str, inputs: Inputs) -> tuple[str, list[str]] | None:
    """A column, and the values of it whose rows the table may have read and the input no longer shows."""
    state, watermark = inputs.selections[name].main.state, inputs.watermarks[name]
    if name.startswith("bronze_all.") or watermark < max(state.floor, 1):
        return None
    if dates := dates_since(state, watermark, corrected=True):
        return DATE, dates
    files = sorted(origin for origin, load in state.replaced.items() if load > watermark)
    return (SOURCE, files) if files else None


def _retracting(following: Following, name: str, column: str, carrier: str, values: list[str]) -> Following:
    inputs = following.inputs
    if not (values and inputs.watermarks[name]):
        return following
    old = inputs.selections[name]
    again = selection_of(name, old.snapshot, old.main, inputs.watermarks[name], values if column == DATE else [])
    condition = f"{identifier(carrier)}::VARCHAR IN ({', '.join(map(literal, values))})"
    return replace(
        following,
        inputs=replace(inputs, selections={**inputs.selections, name: again}),
        retraction=Retraction(condition, [carrier], (values[0], values[-1]) if column == DATE else None),
    )


def _one_load_a_run(plan: Plan, step: DerivedStep, inputs: Inputs, report: Report) -> bool:
    """Whether to run the code on each load in turn. An incremental source may split one run's rows among several."""
    sources = [plan.owners.get(stored_name(name)) for name in step.incremental]
    whole = all(isinstance(one, SourceStep) and one.spec.mode != "incremental" and not one.spec.key for one in sources)
    if not (whole and any(_loads(inputs.selections[name]) > 1 for name in step.incremental)):
        return False
    if not step.code.queries():
        report.warn("The job was given several loads at once. If two have rows for one value of `by`, both are kept.")
    return bool(step.code.queries())


def _loads(selection: Selection) -> int:
    return selection.main.state.load_id - selection.first_load + 1


def _warn_of_earlier_dates(step: DerivedStep, inputs: Inputs, report: Report) -> None:
    for name in step.incremental if step.spec.write_mode.keyed else ():
        loads, mark = dated_loads(inputs.selections[name].main.state), inputs.watermarks[name]
        latest = max((one.date for one in loads if one.load <= mark), default="")
        if any(one.load > mark and one.date < latest for one in loads) and not inputs.selections[name].key:
            report.warn(
                f"It has read an earlier date of {name} after a later one, so a key that both have now has the earlier "
                f"date's values. Give {name} a `key`, and the later date wins."
            )


def _rebuild_loss(plan: Plan, step: DerivedStep, inputs: Inputs, state: State) -> str | None:
    if state.logic != step.code.digest():
        return "the rows that its earlier code or parameters made"
    if step.dated or step.code.repeatable() is False:
        return "what its code took from the date, the clock, chance or a file in earlier runs"
    if step.spec.write_mode.accumulates and step.code.merges_rows():
        return "rows that its SQL would merge with those of other loads"
    for name in step.incremental:
        selection, source = inputs.selections[name], plan.owners.get(stored_name(name))
        oldest = min((file.bounds.get("_load_id", (1,))[0] for file in selection.snapshot.files), default=1)
        trims = isinstance(source, SourceStep) and source.spec.keep is not None and not selection.key
        seen = state.seen.get(selection.snapshot.name, {})
        floor = max(selection.main.state.floor, 1)
        if (trims and oldest > floor) or floor > seen.get("floor", 1) or seen.get("table") != selection.main.id:
            return f"what came from loads that {name} no longer shows"
        if selection.key and step.spec.write_mode.accumulates:
            return f"the earlier rows of each key of {name}"
    return None
