"""Exports as the front ends ask for them, and the copies that an erasure cannot reach."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pilake.errors import ConfigError, PilakeError
from pilake.exports.copies import Copy, all_copies
from pilake.exports.export import counted, export
from pilake.exports.summaries import update_export_summary
from pilake.lake.catalog import Lake
from pilake.lake.report import Report
from pilake.lake.scratch import scratch_folder
from pilake.lake.store import open_store
from pilake.pipeline.exports import OutputSpec
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import ExportStep
from pilake.privacy.registry import Entry, Registry
from pilake.project.unexpected import explained
from pilake.runner.context import Run
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.privacy.erasure import Findings

_NAMED_FILES = 5


def run_export(run: Run, step: ExportStep, report: Report) -> Report:
    report.personal = any(datasets_of(run.plan, table) for table in step.upstream)
    start, error = time.monotonic(), None
    try:
        with explained(run.workspace, f"Writing {step.table}", personal=report.personal):
            export(run, step, report, _erased_up_to(Lake(run.workspace)))
    except PilakeError as failure:
        error = str(failure)
        raise
    finally:
        report.seconds = time.monotonic() - start
        if error or report.changed or report.skipped:
            _leave_summary(run.workspace, step, report, error)
    return report


def save_result(
    workspace: Workspace, query: str, options: Mapping[str, Any], *, versions: Mapping[str, int], overwrite: bool
) -> Report | None:
    """Write a query's rows to a file. None means that another program's file is there, and was kept.

    Each file that is written leaves its checksum on this machine, so that the same command can be given again.
    """
    from pilake.exports.files import FileTarget
    from pilake.project.queries import streamed

    try:
        spec = OutputSpec.model_validate(options)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{options['path']} cannot be written: {cause}.") from None
    path, written, report = Path(spec.path or ""), workspace.local_dir / "outputs", Report(spec.path or "")
    written.mkdir(parents=True, exist_ok=True)
    with scratch_folder(workspace) as scratch:
        target = FileTarget(path.expanduser(), spec, scratch, name=str(path))
        found = target.stamp()
        if not (found is None or overwrite or (written / found).is_file()):
            return None
        with streamed(workspace, query, versions=versions) as rows:
            if not rows.schema.names:
                raise ConfigError("The statement gives no rows to write.", "End it with a query.")
            target.replace(counted(rows, spec, report), found, lambda stamp: (written / stamp).touch(), report)
    report.written = report.read
    return report


def copies_of_person(run: Run, person: Entry, found: "Findings") -> Iterator[str]:
    """The exported copies that may hold a person, and what takes the person out of each."""
    lake = Lake(run.workspace)
    erasure = next((e for e in Registry(lake).current("erasures") if e["subject"] == person["subject"]), {})

    def may_hold(copy: Copy) -> bool:
        if set(copy.tables) & set(found.erased):
            return True
        earlier = not erasure or copy.registry < erasure["since"]
        return earlier and (copy.personal or bool(set(copy.tables) & set(erasure.get("in", []))))

    for record in all_copies(lake.store):
        copies = [copy for copy in record.copies if may_hold(copy) and not _is_deleted(run.workspace, copy)]
        names = list(dict.fromkeys(copy.target + (f" (on {copy.place})" if copy.place else "") for copy in copies))
        if not names:
            continue
        step = run.plan.exports.get(f"exports.{record.export}")
        if step is None:
            advice = "which no pipeline refreshes any more: delete it"
        elif len(names) > 1 or "{{" in step.target:
            advice = f"until each is deleted or written again (`pilake run {step.table}` writes only today's)"
        else:
            advice = f"until `pilake run {step.table}` has refreshed it"
        more = f" and {len(names) - _NAMED_FILES:,} later file(s)" if names[_NAMED_FILES:] else ""
        yield f"the copy that exports.{record.export} made in {', '.join(names[:_NAMED_FILES])}{more}, {advice}"


def _is_deleted(workspace: Workspace, copy: Copy) -> bool:
    """A file whose folder is gone too may be on a share that is not mounted."""
    path = Path(copy.path)
    return bool(copy.path) and copy.place == workspace.settings.worker and path.parent.is_dir() and not path.exists()


def _erased_up_to(lake: Lake) -> int:
    """The version of the registry up to which every erasure has ended."""
    try:
        registry = Registry(lake)
    except PilakeError:  # The copy then counts as older than every erasure.
        return 0
    return min([registry.version, *(e["since"] - 1 for e in registry.current("erasures") if not e["done"])])


def _leave_summary(workspace: Workspace, step: ExportStep, report: Report, error: str | None) -> None:
    figures = ("table", "read", "written", "seconds", "changed", "skipped", "warnings")
    with suppress(PilakeError, OSError):  # The export's own outcome matters more.
        summary = {
            "export": step.name,
            "from": step.spec.origin,
            "pipeline": step.pipeline,
            "target": f"{step.spec.connection}: {step.target}" if step.spec.connection else step.target,
            **({"rows": report.written} if report.changed else {}),
            "ran_at": datetime.now(UTC).isoformat(),
            "error": error,
            "run": {name: getattr(report, name) for name in figures},
        }
        update_export_summary(open_store(workspace), step.name, summary)
