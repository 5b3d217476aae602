"""Makes an incremental table follow what its inputs take back: a corrected date or file, or a deleted key.

The rule is "prove, or rebuild". Where the SQL provably carries `_date`, `_source` or the key, the stored rows with the
values in question are taken out and made again. Otherwise the table is rebuilt, and it stops if that may lose rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pilake.errors import DataError
from pilake.lake.dated_loads import DATE, dated_loads, dates_since
from pilake.lake.quoting import identifier, literal
from pilake.lake.report import Report
from pilake.lake.selection import SOURCE, Corrections, Selection, selection_of
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.lake.writing import TableWriter
from pilake.pipeline.carriers import carriers, pinned
from pilake.pipeline.code import Code
from pilake.pipeline.columns import read_among
from pilake.pipeline.names import stored_column
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, stored_name
from pilake.runner.earlier_rows import holds_earlier_rows
from pilake.runner.inputs import Inputs
from pilake.runner.rebuild_loss import EARLIER_ROWS, has_lost_loads, is_trimmed, rebuild_loss
from pilake.writes.retraction import Retraction
from pilake.writes.target import Outcome, Target

Proofs = dict[str, list[str]]  # For a column of the incremental input, the result's columns that provably hold it.


@dataclass(frozen=True)
class Following:
    """How one build keeps up with its inputs."""

    inputs: Inputs
    carriers: Proofs = field(default_factory=dict)  # What is proved of the code as it is now.
    retraction: Retraction | None = None
    rebuild: bool = False
    whole: bool = False  # The result is made from all the loads, so a key that it lacks has been deleted.
    load_by_load: bool = False  # The loads' results may replace each other, so they cannot be read together.

    def carriers_of(self, state: State, logic: str) -> Proofs:
        """What is proved both of the present code and of the rows that a table has stored."""
        if not state.seen or (state.carriers is None and state.logic == logic):
            return self.carriers
        stored = state.carriers or {}
        both = {
            column: [name for name in now if name in stored.get(column, ())] for column, now in self.carriers.items()
        }
        return {column: names for column, names in both.items() if names}


@dataclass(frozen=True)
class _Withdrawn:
    """What one input has taken back since the table last read it."""

    name: str
    dates: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    keys: int = 0
    columns: int = 0  # The renamed columns that have been filled in for loads that the table has read.

    def __bool__(self) -> bool:
        return bool(self.dates or self.files or self.keys or self.columns)

    def __str__(self) -> str:
        counts = {
            "corrected date": len(self.dates),
            "corrected file": len(self.files),
            "deleted key": self.keys,
            "merged column": self.columns,
        }
        return f"{self.name} has " + " and ".join(f"{count:,} {what}(s)" for what, count in counts.items() if count)


def follow(
    plan: Plan, step: DerivedStep, inputs: Inputs, state: State, writer: TableWriter, report: Report
) -> Following:
    if not (step.incremental and inputs.has_work):
        return Following(inputs, state.carriers or {})
    return _Follower(plan, step, inputs, state, writer, report).decide()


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


class _Follower:
    def __init__(
        self, plan: Plan, step: DerivedStep, inputs: Inputs, state: State, writer: TableWriter, report: Report
    ) -> None:
        self._plan, self._step, self._inputs, self._state = plan, step, inputs, state
        self._writer, self._report, self._mode = writer, report, step.spec.write_mode
        self._name = step.incremental[0]  # Nothing is proved of a table that has several.
        self._selection, self._watermark = inputs.selections[self._name], inputs.watermarks[self._name]
        self._key = [] if self._selection.each_date else self._selection.key  # By it, one load hides another's rows.
        self._plain = Following(inputs, {} if self._mode.versioned else self._proofs())
        self._proved = self._plain.carriers_of(state, step.code.digest())

    def decide(self) -> Following:
        withdrawn = list(filter(None, map(self._withdrawn, self._step.incremental)))
        if self._mode.versioned:  # With no key, a correction is only one more observation.
            keyed = all(self._inputs.selections[name].key for name in self._step.incremental)
            whole = bool(withdrawn and keyed)
            if not (keyed or self._step.spec.as_of) and self._earlier_dates():
                self._report.warn(
                    f"It has read an earlier date of {self._name} after a later one, which opens false versions. "
                    f"Date its versions with `as_of`, or give {self._name} a `key`."
                )
            return replace(self._plain, inputs=self._inputs.from_the_start(), whole=True) if whole else self._plain
        if self._state.carriers is None and self._writer.base and any(one.files for one in withdrawn):
            # An earlier release wrote the table, and kept the rows of every version of a file.
            self._report.warn(
                f"{withdrawn[0]}, and from now on this table loses what a file no longer has. If each version of the "
                f"file is a new export, run `pilake restore {self._step.table} --version {self._writer.base.version}` "
                "and read `bronze_all` in place of `bronze`."
            )
        if proved := self._by_proof(withdrawn[0] if withdrawn else _Withdrawn(self._name)):
            return proved
        following = replace(self._plain, load_by_load=self._mode.grouped and self._one_load_a_run())
        if not withdrawn:
            return following
        if self._mode.grouped and not any(self._inputs.selections[one.name].key or one.columns for one in withdrawn):
            self._report.warn(
                f"{withdrawn[0]}. Values of `by` that the correction no longer has keep their old rows. "
                f"To have those removed, select {DATE if withdrawn[0].dates else SOURCE} too."
            )
            return following
        return self._rebuilding(following, withdrawn[0])

    def _proofs(self) -> Proofs:
        step, names = self._step, self._selection.snapshot.schema.names
        if len(step.incremental) > 1:
            return {}
        columns = self._inputs.columns(step)
        # The table's own key only says where to look. The proof is in the SQL.
        wanted = dict.fromkeys([DATE, SOURCE, *self._selection.key, *map(stored_column, step.spec.key)])
        found = {column: carriers(step.code, columns, self._name, column) for column in wanted if column in names}
        return {column: held_by for column, held_by in found.items() if held_by}

    def _withdrawn(self, name: str) -> _Withdrawn:
        selection, watermark = self._inputs.selections[name], self._inputs.watermarks[name]
        state, keys = selection.main.state, 0
        if name.startswith("bronze_all.") or watermark < max(state.floor, 1):
            return _Withdrawn(name)
        if selection.deleted_at:
            files = [file for file in selection.files if file.may_hold("_load_id", low=watermark + 1)]
            with Session(self._writer.lake, self._writer.scratch) as session, session.explained(name):
                rows = session.scan(selection.snapshot, files, selection.snapshot.schema)
                keys = session.count(
                    f"({rows}) WHERE _load_id > {watermark} AND {identifier(selection.deleted_at)} NOTNULL"
                )
        mended = [column for column, first, merge in state.refilled if first <= watermark < merge]
        merged = len(read_among(self._step.code, self._inputs.columns(self._step), mended)) if mended else 0
        corrected = sorted(origin for origin, load in state.replaced.items() if load > watermark)
        return _Withdrawn(name, tuple(dates_since(state, watermark, corrected=True)), tuple(corrected), keys, merged)

    def _by_proof(self, withdrawn: _Withdrawn) -> Following | None:
        """Under a key, the row of one date or file hides that of another, so only the key itself is a proof."""
        spec, key = self._step.spec, self._key
        if withdrawn.columns:
            return None
        by_date = [name for name in self._proved.get(DATE, ()) if name in map(stored_column, spec.by or spec.key)]
        if by_date and not (key or withdrawn.files or withdrawn.keys):
            # A date may have several loads. `replace` takes its rows as one, and an upsert takes them in turn.
            dates = dates_since(self._selection.main.state, self._watermark, corrected=self._mode.keyed)
            return replace(self._by_values(DATE, by_date[0], dates), load_by_load=self._mode.keyed and bool(dates))
        if self._mode.keyed:
            return self._by_own_key(withdrawn)
        if withdrawn.keys and self._mode.accumulates and not (withdrawn.dates or withdrawn.files):
            return self._by_key(key, withdrawn)
        column, values = (DATE, withdrawn.dates) if withdrawn.dates else (SOURCE, withdrawn.files)
        if not (values and column in self._proved) or withdrawn.keys:
            return None
        if key and (self._mode.grouped or column == DATE or self._holds_earlier_rows(Corrections(files=values))):
            return None
        return self._by_values(column, self._proved[column][0], values)

    def _by_own_key(self, withdrawn: _Withdrawn) -> Following | None:
        """An upsert's keys are made again from all the rows that the input has of them."""
        key, own = self._key, list(map(stored_column, self._step.spec.key))
        earlier = [] if key else self._earlier_dates()
        if not (withdrawn or earlier):
            return None
        proved = [one for one in own if one in self._proved]
        lost = not key and has_lost_loads(self._plan, self._name, self._selection, self._state)
        corrections = Corrections(withdrawn.dates, withdrawn.files)
        # By a part of its key alone, rows would be taken out that the input can no longer give.
        lossy = (lost and proved != own) or (key and corrections and self._holds_earlier_rows(corrections))
        found = None if lossy else self._by_key(key or proved, withdrawn, earlier, within=own)
        if found and lost:
            self._report.warn(
                f"It follows a correction or an earlier date of {self._name}, whose old loads are gone, as by `keep`. "
                f"A key with rows in those may now be wrong. Give {self._name} a `key`, which keeps each one's newest."
            )
        elif earlier and not (found or withdrawn):
            self._report.warn(
                f"It has read an earlier date of {self._name} after a later one, so a key that both have now has "
                f"the earlier date's values. Give {self._name} a `key`, and the later date wins."
            )
        return found

    def _holds_earlier_rows(self, within: Corrections) -> bool:
        whole, columns = self._inputs.from_the_start().selections[self._name], self._inputs.columns(self._step)
        trimmed = is_trimmed(self._plan, self._name)
        with Session(self._writer.lake, self._writer.scratch) as session, session.explained(self._name):
            return holds_earlier_rows(session, self._step, columns, whole, within, trimmed=trimmed)

    def _by_values(self, column: str, carrier: str, values: Sequence[str]) -> Following:
        if not (values and self._watermark):
            return self._plain
        condition = (
            f"{identifier(carrier)}::{'DATE' if column == DATE else 'TEXT'} IN ({', '.join(map(literal, values))})"
        )
        retraction = Retraction(condition, [carrier], (values[0], values[-1]) if column == DATE else None)
        # All the rows of a corrected file are in its new load.
        inputs = self._with(Corrections(dates=tuple(values))) if column == DATE else self._inputs
        return replace(self._plain, inputs=inputs, retraction=retraction)

    def _by_key(
        self, key: Sequence[str], withdrawn: _Withdrawn, earlier: Sequence[str] = (), within: Sequence[str] = ()
    ) -> Following | None:
        """`within` is the table's own key. It must hold the carriers, or two keys of the input could share a row."""
        held_by = [[name for name in self._proved.get(one, ()) if not within or name in within] for one in key]
        if not (key and all(held_by)):
            return None
        inputs = self._with(Corrections((*withdrawn.dates, *earlier), withdrawn.files, tuple(key)))
        retraction = Retraction.of_keys(inputs.selections[self._name], [names[0] for names in held_by])
        return replace(self._plain, inputs=inputs, retraction=retraction, load_by_load=not self._key)

    def _with(self, corrections: Corrections) -> Inputs:
        old = self._selection
        again = selection_of(self._name, old.snapshot, old.main, self._watermark, corrections)
        again = replace(again, each_date=old.each_date)
        return replace(self._inputs, selections={**self._inputs.selections, self._name: again})

    def _earlier_dates(self) -> list[str]:
        """The dates of new loads that come before a date that the table has read."""
        loads = [] if self._name.startswith("bronze_all.") else dated_loads(self._selection.main.state)
        latest = max((one.date for one in loads if one.load <= self._watermark), default="")
        return sorted({one.date for one in loads if one.load > self._watermark and one.date < latest})

    def _one_load_a_run(self) -> bool:
        """Whether to run the code on each load in turn. An incremental source may split a run's rows among several."""
        step = self._step
        sources = [self._plan.owners.get(stored_name(name)) for name in step.incremental]
        whole = all(
            isinstance(one, SourceStep) and one.spec.mode != "incremental" and not one.spec.key for one in sources
        )
        if not (whole and any(_loads(self._inputs.selections[name]) > 1 for name in step.incremental)):
            return False
        if not step.code.queries():
            self._report.warn("The job got several loads at once. If two have rows for one value of `by`, both stay.")
        return bool(step.code.queries())

    def _rebuilding(self, following: Following, withdrawn: _Withdrawn) -> Following:
        table = self._step.table
        loss = rebuild_loss(self._plan, self._step, self._inputs, self._state)
        if not loss and self._key and (withdrawn.dates or withdrawn.files) and self._holds_earlier_rows(Corrections()):
            loss = EARLIER_ROWS.format(self._name)
        if loss:
            carrier = "the key as it is" if withdrawn.keys or self._mode.keyed else DATE if withdrawn.dates else SOURCE
            proof = f"SQL that selects {carrier} needs none next time."
            if loss == EARLIER_ROWS.format(self._name) and not withdrawn.keys:
                proof = f"To keep every row, read a table with no `key`, or one with `mode: replace` and select {DATE}."
            raise DataError(
                f"{withdrawn} that {table} has read before, and it cannot be proved which of its rows they gave. "
                f"A rebuild may lose {loss}, so the table was left as it is.",
                f"To accept that, run `pilake rebuild {table} --yes`. {proof}",
            )
        self._report.count("rebuilt for a correction")
        load_by_load = following.load_by_load or (self._mode.keyed and not self._key)
        return replace(following, inputs=self._inputs.from_the_start(), rebuild=True, load_by_load=load_by_load)


def _loads(selection: Selection) -> int:
    return selection.main.state.load_id - selection.first_load + 1
