"""Finds the table or the file that an export names."""

from pathlib import Path

from pilake.errors import ConfigError, TransientError
from pilake.exports.target import Target
from pilake.pipeline.placeholders import TemplateError
from pilake.pipeline.steps import ExportStep
from pilake.pipeline.templates.places import fill_path
from pilake.runner.context import Run
from pilake.workspace import Workspace


def open_target(run: Run, step: ExportStep, scratch: Path) -> Target:
    """Each kind imports its own driver."""
    if step.spec.connection is None:
        from pilake.exports.files import FileTarget

        name, path = file_of(run, step)
        _require_folder(run.workspace, step, path)
        return FileTarget(path, step.spec, scratch, name=name, place=run.workspace.settings.worker)
    connection = run.workspace.connection(step.spec.connection)
    kind = connection.type.partition("+")[0]
    if kind in ("postgres", "postgresql"):
        from pilake.exports.postgres import PostgresTarget

        return PostgresTarget(connection, step.target)
    if kind in ("mysql", "mariadb"):
        from pilake.exports.mysql import MysqlTarget

        return MysqlTarget(connection, step.target)
    raise ConfigError(
        f"Connection '{connection.id}' is not of a type that an export writes to.",
        "The types are postgres, mysql and mariadb. For a file, use `path`.",
    )


def file_of(run: Run, step: ExportStep) -> tuple[str, Path]:
    """The export's `path` with this run's values, and the file that this names."""
    try:
        name = fill_path(step.target, run.context or step.file.pipeline.context())
    except TemplateError as error:
        raise ConfigError(f"{step.table}: {error}") from None
    return name, run.workspace.root / Path(name).expanduser()


def _require_folder(workspace: Workspace, step: ExportStep, path: Path) -> None:
    """A file in a worker's container, or below a share that is not mounted, would never be seen by anybody."""
    worker, lent = workspace.settings.worker, workspace.settings.worker_folders
    if worker and not any(path.resolve().is_relative_to(Path(folder).resolve()) for folder in lent):
        raise ConfigError(
            f"{step.table} would write {step.target} inside the container of the worker {worker}, where nobody would "
            f"see it. That PC lends {' and '.join(map(str, lent)) or 'no folder'}.",
            "Give a whole path in a folder that `pilake worker join --folder` lends, and name that PC in `worker`.",
        )
    # This is the folder before the first placeholder. The x stands for a name, in case that text ends in a slash.
    fixed = Path(f"{step.target.partition('{{')[0]}x").expanduser().parent
    if fixed.is_absolute() and not fixed.is_dir():
        raise TransientError(f"{step.table} finds no folder {fixed}.", "Mount its disk or share, or make the folder.")
