"""Remembers which runs have written a table, so that no repeat and no backfill adds its rows twice."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from pilake.errors import ConfigError
from pilake.lake.report import Report
from pilake.lake.snapshot import Snapshot
from pilake.lake.state import State
from pilake.pipeline.context import short_digest
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import DerivedStep, SourceStep, Step, stored_name
from pilake.pipeline.templates.steps import digest_of_values
from pilake.pipeline.when import appends_whole_result
from pilake.runner.context import Run
from pilake.stored import from_stored

KEPT_RUNS = 1000
SAME_RUN = "this run has already added its rows"
SAME_DATE = "the rows of this date have been added already"
SINCE = "it has been written since this run's date, and would only get the same rows again"
OLDER_DATE = "it holds a later date, and an earlier one would open false versions"


@dataclass(frozen=True, kw_only=True)
class PastRun:
    id: str  # Ids and values are kept as digests.
    tick: int  # Its logical date, in seconds.
    at: float  # When it wrote the table.
    values: str = ""  # All the values that its rows depended on.
    params: str = ""  # The parameters among them.
    rebuilt: bool = False


@dataclass(frozen=True, kw_only=True)
class RunLog:
    """A table's `State.runs`."""

    runs: list[PastRun] = field(default_factory=list)
    horizon: int = 0  # Runs up to this logical date may have been forgotten.
    tick: int = 0  # The logical date of the last write, for a table that uses the date.

    @classmethod
    def of(cls, table: Snapshot | None) -> "RunLog":
        stored = table.state.runs if table and not table.state.reset else {}
        return from_stored(cls, {**stored, "runs": [from_stored(PastRun, one) for one in stored.get("runs", [])]})

    @classmethod
    def from_history(cls, table: Snapshot) -> "RunLog":
        """For a table that has kept no log. Its commits name their runs, as far as upkeep has left them."""
        runs = {short_digest(table.state.run_id): 0}
        commits = list(table.delta.history(KEPT_RUNS))
        for commit in reversed(commits):
            if run_id := commit.get("pilake", {}).get("run"):
                runs[short_digest(run_id)] = commit["timestamp"] // 1000
        oldest = commits[-1] if commits else {"version": 0}
        return cls(
            runs=[PastRun(id=name, tick=at, at=at) for name, at in runs.items()],
            horizon=oldest["timestamp"] // 1000 if oldest["version"] else 0,
        )

    def stored(self) -> dict[str, Any]:
        runs = [
            {name: value for name, value in vars(one).items() if value or name in ("tick", "at")} for one in self.runs
        ]
        return {**vars(self), "runs": runs} if runs or self.tick else {}


class Repeats:
    """One run of one table, beside the runs that came before it."""

    def __init__(self, run: Run, step: Step, table: Snapshot | None) -> None:
        self._run, self._step = run, step
        self._adds_up = _adds_up(run.plan, step)
        self._log = RunLog.of(table)
        if self._adds_up and table and table.state.run_id and not self._log.runs:
            self._log = RunLog.from_history(table)
        shaping, context = shaping_steps(run.plan, step), run.context_of(step)
        self.dated = any(one.dated for one in shaping)  # Whether its rows depend on the run's date.
        values = [digest_of_values(one, context) for one in shaping if one.dated or one.params]
        self._this = PastRun(
            id=short_digest(run.id),
            tick=int(context.logical_date.timestamp()),
            at=round(time.time(), 3),
            values=short_digest(values) if values else "",
            params=context.digest_of(name for one in shaping for name in one.params),
        )

    @property
    def is_repeat(self) -> bool:
        return any(one.id == self._this.id for one in self._log.runs)

    @property
    def has_rebuilt(self) -> bool:
        """A rebuild that is tried again must not throw away what later runs have written."""
        return any(one.id == self._this.id and one.rebuilt for one in self._log.runs)

    def reason_to_add_nothing(self, report: Report) -> str:
        if (self._run.rebuild and not self.has_rebuilt) or self._run.where or self._run.context is None:
            return ""
        reason = self._already_added() if self._adds_up else self._earlier_date(report)
        if reason == SAME_RUN:
            report.warn("This run has already appended its rows, so they are not appended again.")
        elif reason == SAME_DATE:
            key = "mode" if isinstance(self._step, SourceStep) else "write"
            report.warn(
                f"The rows of this date are there already, and stay. To let a run correct them, use {key}: replace."
            )
        return reason

    def noted(self) -> dict[str, Any]:
        """The log to commit with this run's rows."""
        log, rebuild = self._log, self._run.rebuild and not self.has_rebuilt
        if self._run.context is None or self._run.where:
            return log.stored()
        if rebuild and self.dated:  # The other dates' rows are gone, so their runs may bring them again.
            # Only the ids of earlier rebuilds stay. No run has the values "-", so they match no date.
            log = RunLog(runs=[replace(one, tick=0, values="-") for one in log.runs if one.rebuilt])
        if rebuild or (self._adds_up and not self.is_repeat):
            runs = sorted([*log.runs, replace(self._this, rebuilt=rebuild)], key=lambda one: one.tick)
            forgotten, runs = runs[:-KEPT_RUNS], runs[-KEPT_RUNS:]
            log = replace(log, runs=runs, horizon=max([log.horizon, *(one.tick for one in forgotten)]))
        return replace(log, tick=self._this.tick if self.dated else 0).stored()

    def _already_added(self) -> str:
        this, runs, step = self._this, self._log.runs, self._step
        if self.dated and any(map(self._is_of_this_date, runs)):
            return SAME_RUN if self.is_repeat else SAME_DATE
        if self.is_repeat:
            # Such a source can tell which files have come since, as long as this was its last run.
            resumes = isinstance(step, SourceStep) and step.spec.remembers_files() and not self.dated
            return "" if resumes and max(runs, key=lambda one: one.at).id == this.id else SAME_RUN
        if self._run.catching_up and any(one.values == this.values and one.at >= this.tick for one in runs):
            return SINCE
        if this.tick <= self._log.horizon and self.dated:
            raise ConfigError(
                f"{step.table} remembers its last {KEPT_RUNS:,} runs, so it cannot tell whether it holds this date.",
                "Use `replace` in place of `append`, which is safe for any date.",
            )
        return SINCE if this.tick <= self._log.horizon else ""

    def _is_of_this_date(self, other: PastRun) -> bool:
        """A run by hand counts as the last tick's, if it fills the table's placeholders as that one did."""
        this, timetable = self._this, self._step.file.pipeline.timetable
        if other.values and (other.tick, other.params) == (this.tick, this.params):
            return True
        return other.values == this.values and timetable.are_of_one_tick(other.tick, this.tick)

    def _earlier_date(self, report: Report) -> str:
        step = self._step
        if not (self.dated and self._this.tick < self._log.tick):
            return ""
        if isinstance(step, DerivedStep) and step.spec.write_mode.versioned and not step.spec.as_of:
            report.warn(f"It was left as it is: {OLDER_DATE}. Date its versions with `as_of`.")
            return OLDER_DATE
        if isinstance(step, SourceStep) and _has_cursor(step):
            report.warn("Its cursor has passed this date, so rows behind it are not loaded. Use `mode: replace`.")
        if step.dated and not _keeps_rows(step):
            report.warn("It shows one run's result, which is now that of an earlier date than before.")
        return ""


def cursor_params(run: Run, step: SourceStep, state: State) -> dict[str, str]:
    """Digests of the parameters that a load's cursor is reached with. With other values it would pass over rows."""
    values = run.context_of(step).params
    now = {name: short_digest(values[name]) for name in step.params} if _has_cursor(step) else {}
    if changed := [name for name in now if state.cursor_params.get(name, now[name]) != now[name]]:
        raise ConfigError(
            f"The cursor of {step.table} was reached with other parameters ({', '.join(changed)}), so this run would "
            "pass over rows. Nothing was loaded.",
            f"Use a table for each value, or `mode: replace`, or start again with `pilake state {step.table} --reset`.",
        )
    return now


def _has_cursor(step: SourceStep) -> bool:
    """Whether a load goes on from where the last one ended, whatever values fill its settings."""
    return step.spec.mode == "incremental" and not step.spec.files()


def _keeps_rows(step: Step) -> bool:
    if isinstance(step, DerivedStep):
        return step.spec.write_mode.keeps_rows
    return isinstance(step, SourceStep) and step.spec.mode != "overwrite"


def _adds_up(plan: Plan, step: Step) -> bool:
    """Whether each write adds rows for good: to the table itself, or to one that appends each of its loads."""
    if isinstance(step, DerivedStep):
        return appends_whole_result(step)
    appended = {
        stored_name(name) for one in plan.derived if one.spec.write_mode.accumulates for name in one.incremental
    }
    mode = step.spec.mode if isinstance(step, SourceStep) else ""
    return mode == "append" or (mode == "overwrite" and bool(appended & set(step.outputs)))


def shaping_steps(plan: Plan, step: Step) -> list[Step]:
    """The step, and those above it that show only one run's result. Their dates and parameters decide its rows."""
    found = [step]
    for one in found:
        for above in (plan.owners[name] for name in map(stored_name, one.inputs) if name in plan.owners):
            if (
                above.pipeline == step.pipeline
                and not _keeps_rows(above)
                and not any(above is known for known in found)
            ):
                found.append(above)
    return found
