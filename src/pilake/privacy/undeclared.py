"""Warns of a column that looks like CPFs and is not declared as personal."""

from contextlib import suppress
from pathlib import Path

from pilake.errors import PilakeError
from pilake.lake.layout import table_folder
from pilake.pipeline.names import plain_name
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import SourceStep
from pilake.privacy.peek import columns_of, head_of, mostly_cpfs
from pilake.workspace import Workspace

SAMPLE_ROWS = 200


def warn_of_cpfs(plan: Plan, workspace: Workspace) -> None:
    """Looks at the start of each source's newest local file, and of its table in a local lake. No server is asked."""
    for step in plan.sources:
        personal = step.spec.personal
        if personal is None or personal.columns:
            with suppress(PilakeError, OSError, ValueError):  # the run will say what is wrong
                columns = _sample(step, workspace)
                _complain(step, [name for name, cells in columns.items() if mostly_cpfs(cells)])


def _sample(step: SourceStep, workspace: Workspace) -> dict[str, list[str]]:
    given, files = step.spec.table_files(), []
    if given and "://" not in given:
        path = workspace.root / given
        pattern = str(path.relative_to(path.anchor)) + ("/**/*" if path.is_dir() else "")
        files = [path] if path.is_file() else [file for file in Path(path.anchor).glob(pattern) if file.is_file()]
    head = head_of(max(files)) if files else ""
    if head.startswith("PAR1"):
        return _from_parquet(max(files))
    if columns := columns_of(head):
        return columns
    stored = list(Path(workspace.lake_url, table_folder(step.outputs[0])).glob("*.parquet"))
    return _from_parquet(max(stored)) if stored else {}


def _from_parquet(path: Path) -> dict[str, list[str]]:
    import pyarrow.parquet as pq

    rows = next(pq.ParquetFile(path).iter_batches(SAMPLE_ROWS), None)
    columns = rows.to_pydict() if rows else {}
    return {n: [str(cell) for cell in cells if cell is not None] for n, cells in columns.items() if n[:1] != "_"}


def _complain(step: SourceStep, found: list[str]) -> None:
    personal = step.spec.personal
    declared = [*personal.subject, *personal.columns] if personal else []
    for name in sorted(set(map(plain_name, found)) - set(map(plain_name, declared))):
        advice = "Add it to `personal.columns`." if personal else f"Declare `personal: {{subject: {name}}}`."
        message = f"Column {name} of {step.table} looks like CPFs, and is not declared as personal. {advice}"
        step.complain(message, warning=True)
