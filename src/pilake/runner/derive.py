"""Builds a silver or gold table from its inputs."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from pilake.lake.commits import Change
from pilake.lake.session import Session
from pilake.lake.state import State
from pilake.lake.summary import Report
from pilake.lake.writing import TableWriter
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.steps import Step
from pilake.runner.context import Run
from pilake.runner.inputs import Inputs, open_inputs
from pilake.transform.modes import prepare
from pilake.transform.spark.engine import spark_result
from pilake.transform.target import Outcome, Target


def derive_table(run: Run, step: Step, spec: DerivedSpec, writer: TableWriter, report: Report) -> None:
    kept = writer.state
    state = State(last_id=kept.last_id, sides=kept.sides) if run.rebuild else kept
    logic = _logic(run, step, spec)
    if step.incremental and state.logic not in ("", logic):
        report.warn(
            f"The code has changed, and applies only to new loads. To redo the rest, run `pilake rebuild {step.table}`."
        )
    if spec.write == "append" and not step.incremental and state.run_id == run.id:
        report.warn("This run has already appended its rows, so they are not appended again.")
        return
    inputs = open_inputs(writer.lake, run.plan, step, state, report)
    if inputs is None or (step.incremental and state.seen and not inputs.news):
        return

    with Session(writer.lake, writer.scratch) as session, session.explained(f"The SQL of {step.table}"):
        for name, selection in inputs.selections.items():
            session.define(name, session.selected(selection))
        target = Target(
            session=session,
            writer=writer,
            spec=spec,
            report=report,
            fresh=run.rebuild,
            partial=bool(step.incremental),
            allow_deletes=run.allow_deletes,
        )
        with _result(run, step, target, inputs) as sql:
            outcome = prepare(target, sql)

    logic = state.logic if step.incremental and state.logic else logic
    _commit(
        run,
        step,
        writer,
        outcome,
        replace(state, run_id=run.id, seen=inputs.seen, logic=logic, **outcome.state),
        report,
    )


def _result(run: Run, step: Step, target: Target, inputs: Inputs) -> AbstractContextManager[str]:
    if step.sql is not None:
        return nullcontext(step.sql)
    return spark_result(target, {name: inputs.selections[name] for name in step.inputs}, run.spark)


def _commit(run: Run, step: Step, writer: TableWriter, outcome: Outcome, state: State, report: Report) -> None:
    report.changed = bool(outcome.change or outcome.sides)
    if writer.base and not (report.changed or step.incremental):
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
