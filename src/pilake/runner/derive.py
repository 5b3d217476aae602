"""Builds a silver or gold table from its inputs."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pilake.engines.spark.engine import spark_result
from pilake.lake.commits import Change
from pilake.lake.confinement import confine
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.lake.summary import Report
from pilake.lake.writing import TableWriter
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.purposes import datasets_of, personal_of
from pilake.pipeline.reach import sql_paths, sql_texts
from pilake.pipeline.steps import Step
from pilake.privacy.calls import add_functions, spark_setup
from pilake.privacy.replay import replay
from pilake.runner.context import Run
from pilake.runner.inputs import Inputs, open_inputs
from pilake.writes.modes import prepare
from pilake.writes.target import Outcome, Target

if TYPE_CHECKING:
    from pilake.privacy.build import Amends, Guard


def derive_table(
    run: Run, step: Step, spec: DerivedSpec, writer: TableWriter, report: Report, *, lenient: bool = False
) -> None:
    """`lenient` lets an erasure rebuild a table from inputs that have not yet caught up with other revocations."""
    if not datasets_of(run.plan, step.table):
        _derive(run, step, spec, writer, report, None, lenient)
        return
    from pilake.privacy.build import guarding

    with guarding(run, step, spec, writer, report) as guard:
        _derive(run, step, spec, writer, report, guard, lenient)


def _derive(
    run: Run, step: Step, spec: DerivedSpec, writer: TableWriter, report: Report, guard: "Guard | None", lenient: bool
) -> None:
    state = _starting_state(writer, run.rebuild)
    if spec.write == "append" and not step.incremental and state.run_id == run.id:
        report.warn("This run has already appended its rows, so they are not appended again.")
        return
    inputs = open_inputs(writer.lake, run.plan, step, state, report)
    if inputs is None:
        return
    amends = guard.catch_up(inputs, lenient=lenient) if guard else None
    if amends and amends.rebuild:
        run = replace(run, rebuild=True)
        state = _starting_state(writer, True)
    if again := bool(amends and step.incremental and (run.rebuild or len(amends.refeed))):
        inputs = inputs.from_the_start()

    logic = _logic(run, step, spec)
    if step.incremental and state.logic not in ("", logic):
        report.warn(
            f"The code has changed, and applies only to new loads. To redo the rest, run `pilake rebuild {step.table}`."
        )
    outcome = Outcome()
    if again or not (step.incremental and state.seen and not inputs.news):
        with Session(writer.lake, writer.scratch) as session, session.explained(f"The SQL of {step.table}"):
            target = Target(
                session=session,
                writer=writer,
                # More consent gives an old observation new values, which is no conflict.
                spec=spec.model_copy(update={"restate": True}) if amends and amends.patched else spec,
                report=report,
                fresh=run.rebuild,
                partial=bool(step.incremental),
                allow_deletes=run.allow_deletes,
            )
            with _result(run, step, target, inputs, guard, amends if again else None) as sql:
                outcome = prepare(target, guard.keyed_result(target, sql) if guard else sql)
        logic = state.logic if step.incremental and state.logic else logic
        state = replace(state, run_id=run.id, seen=inputs.seen, logic=logic, **outcome.state)
    _commit(run, step, writer, outcome, replace(state, privacy=guard.standing.saved() if guard else {}), report)


def _starting_state(writer: TableWriter, rebuild: bool) -> State:
    return State(last_id=writer.state.last_id, sides=writer.state.sides) if rebuild else writer.state


def _result(
    run: Run, step: Step, target: Target, inputs: Inputs, guard: "Guard | None", amends: "Amends | None"
) -> AbstractContextManager[str]:
    """Both engines read the session's views, so a gate on the view is a gate on either."""
    session = target.session
    views = {name: session.selected(selection) for name, selection in inputs.selections.items()}
    whole = {name: inputs.selections[name] for name in step.inputs}
    if guard:
        for name, gated in guard.open_gates(session, inputs).items():
            if gated.withheld:
                views[name] = gated.shown
                whole.pop(name, None)
    for name, sql in views.items():
        session.define(name, sql)
    add_functions(session, "\n".join(sql_texts(step)))
    # The second line behind `pilake check`, which has judged the files that the SQL names outright.
    if guard or (any(map(personal_of, run.plan.steps.values())) and not sql_paths(step)):
        tables = [*step.outputs, f"{step.table}__observations", *target.writer.state.sides]
        confine(session, inputs.selections.values(), tables, target.writer.scratch)

    def compute() -> AbstractContextManager[str]:
        if step.sql is not None:
            return nullcontext(step.sql)
        direct = {name: None if amends and name in step.incremental else whole.get(name) for name in step.inputs}
        return spark_result(target, direct, run.spark, spark_setup(session.lake, step))

    if not (guard and amends):
        return compute()
    loads = {name: views[name] for name in step.incremental}
    if run.rebuild:
        return nullcontext(replay(target, loads, None, compute))
    return nullcontext(replay(target, loads, inputs.marks, compute, partial(guard.sift, target, amends)))


def _commit(run: Run, step: Step, writer: TableWriter, outcome: Outcome, state: State, report: Report) -> None:
    written = bool(outcome.change or outcome.sides)
    report.changed = report.changed or written
    news = state.privacy != writer.state.privacy or (step.incremental and state != writer.state)
    if writer.base and not (written or news):
        return
    change = outcome.change or Change(schema=writer.base.schema if writer.base else None)
    operation = "rebuild" if run.rebuild else vars(step.spec)["write"]
    change.note = {"operation": operation if outcome.change else "save state", "run": run.id}
    writer.commit(change, state, outcome.sides)


def _logic(run: Run, step: Step, spec: DerivedSpec) -> str:
    code = step.sql or (run.workspace.spark_jobs_dir / str(spec.spark_job)).read_text(
        encoding="utf-8", errors="replace"
    )
    return hashlib.sha256(" ".join(code.split()).encode()).hexdigest()[:16]
