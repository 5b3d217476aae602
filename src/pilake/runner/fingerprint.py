"""A digest of all that a build depends on. It is saved with the table, and a later run compares it with its own."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pilake import __version__
from pilake.jobs.run import IDENTIFIER_FUNCTIONS
from pilake.lake.contents import contents, digest, files_sum
from pilake.lake.snapshot import DataFile, Snapshot
from pilake.lake.state import State
from pilake.lake.store import Store
from pilake.lake.summaries import read_summary, update_summary
from pilake.pipeline.code import Code, Job
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import DerivedStep
from pilake.pipeline.when import appends_whole_result, when_of
from pilake.runner.context import Run
from pilake.runner.inputs import Inputs

# Every other setting counts, so one that is added later cannot be overlooked.
_NO_EFFECT_ON_ROWS = {"description", "column_descriptions", "preview", "serve", "when"}
_NO_EFFECT_ON_ROWS |= {"timeout", "stacks", "spark", "memory"}


def has_fingerprint(run: Run, step: DerivedStep) -> bool:
    """An incremental table goes by its watermarks. It needs a fingerprint only to notice a change of consent."""
    return bool(datasets_of(run.plan, step.table)) if step.incremental else when_of(step) == "changed"


def dependencies(run: Run, step: DerivedStep, inputs: Inputs, stamp: object) -> str:
    """`stamp` is the policy's part. The step's templates are filled already, so its code shows the values it uses."""
    return digest(
        {
            "inputs": {name: contents(one) for name, one in inputs.from_the_start().selections.items()},
            "code": step.code.whole_text(),
            "settings": step.spec.model_dump(exclude=_NO_EFFECT_ON_ROWS, exclude_defaults=True),
            "run": _used_of_run(step.code, run.context_of(step).as_json()),
            "policy": stamp,
            "release": None if appends_whole_result(step) else __version__,
        }
    )


def fingerprint(step: DerivedStep, depends_on: str, files: Iterable[DataFile], state: State) -> str:
    """The table's own files count too, since a build repairs what another tool has done to them. An append cannot."""
    return digest([depends_on, state.privacy, None if appends_whole_result(step) else files_sum(files, state)])


def note_unchanged(store: Store, table: str, state: State) -> None:
    """A build that changed no row makes no new version, so its fingerprint goes in the table's summary."""
    if state.built_from:
        build = {"load_id": state.load_id, "built_from": state.built_from, "warnings": state.warnings}
        update_summary(store, table, unchanged_by=build)


def last_build(store: Store, table: Snapshot) -> State:
    """The table's state, with the fingerprint and the warnings of its last build."""
    build = read_summary(store, table.name).get("unchanged_by", {})
    return replace(table.state, **build) if build.get("load_id") == table.state.load_id else table.state


def _used_of_run(code: Code, facts: dict[str, Any]) -> dict[str, Any]:
    """What a job may read from its parameter `run`. If it hands `run` itself on, that is all of it."""
    uses = code.run_uses() if isinstance(code, Job) else set()
    is_plain = uses <= {*facts, "connection", *IDENTIFIER_FUNCTIONS}
    return {name: value for name, value in facts.items() if name in uses or not is_plain}
