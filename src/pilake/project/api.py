"""A workspace's pipelines and lake, for a script or a notebook."""

import datetime
import logging
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pilake.errors import ConfigError
from pilake.lake.report import Report
from pilake.project.result import Result
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.engines.spark.engine import SparkRunner

log = logging.getLogger("pilake")


class Project:
    """Made by `pilake.open()`. It holds nothing open, and every call reads the pipeline files and `.env` again."""

    _spark: "SparkRunner | None" = None  # Replaces the usual way to submit Spark jobs.

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        start = None if path is None else Path(path).expanduser()
        if start and not start.exists():  # A mistyped path would otherwise open whichever workspace lies above it.
            raise ConfigError(f"There is no {start}.", "Name a workspace's folder, or a file or folder in it.")
        self.root = Workspace.find(start).root

    def __repr__(self) -> str:
        return f"pilake.open({str(self.root)!r})"

    def check(self) -> list[str]:
        """The mistakes that `pilake check` finds, each with its file. Warnings go to the logger `pilake`."""
        from pilake.project.checking import check_workspace

        found = check_workspace(Workspace(self.root))
        for warning in found.warnings:
            log.warning("%s", warning)
        return found.mistakes

    def run(
        self,
        name: str,
        *,
        date: str | datetime.date | None = None,
        params: Mapping[str, object] | None = None,
        run_id: str | None = None,
        tables: Iterable[str] | None = None,
        rebuild: bool = False,
        force: bool = False,
        allow_deletes: bool = False,
    ) -> dict[str, Report]:
        """Run a pipeline in this process, as `pilake run` does, and give each table's report by its name.

        A table that fails holds back only those that are made from it. The first failure is raised at the end, as a
        `PilakeError` that has the run's `reports` and `failures`.

        :param name: the pipeline in dags/pipelines/NAME.yml, a table such as `silver.orders` or `+gold.revenue`,
            or an export such as `exports.bi`.
        :param date: the run's logical date, as in `2026-11-01` or `2026-11-01T06:00`. It is now if left out.
        :param params: values for some of the pipeline's parameters.
        :param run_id: a run with the id of an earlier one counts as another try, and does not append again.
        :param tables: run only these of the pipeline's tables.
        :param rebuild: build the tables again from nothing, as `pilake rebuild` does.
        :param force: also build the tables that would be skipped.
        :param allow_deletes: go on with deletions that a table has stopped to ask about, as past `max_deletes`.
        """
        from pilake.project.request import Request, parse_date
        from pilake.project.running import run_pipeline

        request = Request(
            date=parse_date(date),
            params=params or {},
            tables=tables,
            rebuild=rebuild,
            force=force,
            allow_deletes=allow_deletes,
        )
        outcome = run_pipeline(Workspace(self.root), name, request, run_id=run_id, spark=self._spark)
        outcome.raise_failure()
        return outcome.reports

    def sql(self, query: str, /, **parameters: object) -> Result:
        """Run DuckDB SQL over the tables, views and local files, as `pilake sql` does. `$name` takes a parameter."""
        from pilake.project.queries import streamed

        with streamed(Workspace(self.root), query, parameters=parameters) as rows:
            return Result(rows.read_all())

    def table(self, name: str, version: int | None = None) -> Result:
        """All the rows of a table or view, such as `gold.revenue`. `pilake history` lists a table's versions."""
        from pilake.project.queries import streamed, whole_table

        versions = {} if version is None else {name: version}
        with streamed(Workspace(self.root), whole_table(name), versions=versions) as rows:
            return Result(rows.read_all())
