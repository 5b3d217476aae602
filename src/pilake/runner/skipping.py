"""Decides whether a table can be left as it is. It takes no lock, reads no row and starts no engine."""

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.report import Report
from pilake.lake.snapshot import Snapshot
from pilake.lake.state import State
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import DerivedStep, SourceStep, Step
from pilake.runner.context import Run
from pilake.runner.fingerprint import dependencies, fingerprint, has_fingerprint, last_build
from pilake.runner.inputs import Inputs, open_inputs, warn_of_new_code
from pilake.runner.repeats import Repeats

NO_DATA = "nothing has been loaded into its inputs"
AT_LAST_BUILD = "At its last build: "
NO_NEW_LOAD = "no new load to read"
NO_CHANGE = "its inputs and code are as at its last build"


def reason_to_skip(run: Run, step: Step, lake: Lake, report: Report) -> str:
    """Why the table need not be built, or nothing if it must be. A skipped table keeps its warnings."""
    if isinstance(step, SourceStep) and step.stacks and not step.parts:  # Any other finds this out under its lock.
        return Repeats(run, step, lake.stored(step.outputs[0])).reason_to_add_nothing(report)
    if not isinstance(step, DerivedStep) or run.force or run.rebuild or run.where:
        return ""
    if run.allow_deletes and step.spec.write_mode.versioned:  # The last build may have held deletes back.
        return ""
    try:
        return _reason(run, step, lake, report)
    except PilakeError:  # The build meets the same error, and records it as the table's failure.
        return ""


def _reason(run: Run, step: DerivedStep, lake: Lake, report: Report) -> str:
    stored = lake.stored(step.outputs[0])
    state = last_build(lake.store, stored) if stored else State()
    personal = bool(state.privacy or datasets_of(run.plan, step.table))
    if not personal and (reason := Repeats(run, step, stored).reason_to_add_nothing(report)):
        return reason
    inputs = open_inputs(lake, run.plan, step, state, report)
    if inputs is None:
        return "" if personal else NO_DATA
    if stored is None or (step.incremental and (inputs.has_work or not state.seen)):
        return ""
    if (personal or not step.incremental) and not _is_as_built(run, step, lake, stored, state, inputs):
        return ""
    warn_of_new_code(step, state, report)
    for warning in state.warnings:
        if warning not in report.warnings:
            report.warn(AT_LAST_BUILD + warning)
    return NO_NEW_LOAD if step.incremental else NO_CHANGE


def _is_as_built(run: Run, step: DerivedStep, lake: Lake, stored: Snapshot, state: State, inputs: Inputs) -> bool:
    if not (state.built_from and has_fingerprint(run, step)):
        return False
    depends_on = dependencies(run, step, inputs, run.policy.stamp(run, step, lake, inputs))
    return state.built_from == fingerprint(step, depends_on, stored.files, state)
