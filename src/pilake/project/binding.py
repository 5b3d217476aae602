"""Follows columns from the stored tables through every query, and finds the SQL, keys and checks that would fail.

A source or a job may give one more column at its next run. So a column that is missing from one is only a warning.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

import pyarrow as pa

from pilake.lake.catalog import Lake
from pilake.lake.dated_loads import DATE
from pilake.lake.names import original_name
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.store import FolderStore
from pilake.lake.types import widened
from pilake.pipeline.document import Location
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.names import plain_name, stored_column
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import Problem, suggestion
from pilake.pipeline.references import BadSqlError, condition_references
from pilake.pipeline.rules.order import cycles
from pilake.pipeline.served import served
from pilake.pipeline.steps import DerivedStep, SourceStep, Step, stored_name
from pilake.project.binder import Binder, Columns, Fault
from pilake.workspace import Workspace
from pilake.writes.history.load import VERSION_COLUMNS

_MAY_COME = "The run will fail, unless a load or a job brings that column first."


def bind_plan(workspace: Workspace, plan: Plan, stored: dict[str, Snapshot] | None) -> None:
    """Add what is found to the plan's problems. `stored` is None where the lake is out of reach."""
    with tempfile.TemporaryDirectory() as empty, Session(Lake(workspace, FolderStore(empty)), Path(empty)) as session:
        binding = _Binding(Binder(session), stored)
        views = served(plan).views
        for step in _in_order(plan):
            if isinstance(step, SourceStep):
                for part in step.parts or [step]:
                    binding.source(part)
            elif isinstance(step, DerivedStep):
                binding.derived(step)
        for name, view in views.items():
            binding.view(plan.files[view.pipeline], name, view.sql, view.reads)


def _in_order(plan: Plan) -> list[Step]:
    """Each step after those that it reads. Those in a cycle are left out."""
    reads = {table: step.upstream for table, step in plan.steps.items()}
    cyclic = {table for cycle in cycles(reads) for table in cycle}
    order = TopologicalSorter({table: reads[table] for table in reads if table not in cyclic}).static_order()
    return [plan.steps[table] for table in order if table not in cyclic]


class _Binding:
    def __init__(self, binder: Binder, stored: dict[str, Snapshot] | None) -> None:
        self._binder = binder
        self._schemas = {name: snapshot.schema for name, snapshot in (stored or {}).items()}
        self._sees_lake = stored is not None
        self._known: dict[str, Columns | None] = {}

    def source(self, step: SourceStep) -> None:
        for table in step.outputs:
            schema = self._schemas.get(table)
            loaded = schema and (table.endswith("_rejects") or not all(name[0] == "_" for name in schema.names))
            if schema and step.spec.mode == "replace":
                schema = widened(schema, pa.schema([(DATE, pa.date32())]))
            self._known[table] = Columns(schema, complete=False, typed=True) if loaded else None
        if main := self._known[step.outputs[0]]:
            originals = {original_name(column) for column in main.schema}
            for name in step.spec.key:
                if name not in originals and plain_name(name) not in main.schema.names:
                    _complain_of_column(step, ("key",), name, main, step.outputs[0])

    def derived(self, step: DerivedStep) -> None:
        result = self._result(step)
        if result:
            self._check_columns(step, result)
        self._check_conditions(step, result)
        self._known[step.table] = result and self._as_stored(step, step.table, _with_versions(step, result))
        for table in step.outputs[1:]:
            rejects = result and replace(result, schema=widened(result.schema, pa.schema([("_reason", pa.string())])))
            self._known[table] = rejects and self._as_stored(step, table, rejects)

    def view(self, file: PipelineFile, name: str, sql: str, reads: tuple[str, ...]) -> None:
        if name.startswith("staging."):
            self._known[name] = self._known.get(reads[0])
            return
        self._known[name], faults = self._binder.bind(sql, self._inputs(reads), stored=False)
        at = ("views", *name.split("."))
        for fault in faults:
            _report(file, _place(file, (*at, "sql") if (*at, "sql") in file.document.lines else at, fault), name, fault)

    def _inputs(self, names: tuple[str, ...]) -> dict[str, Columns | None]:
        return {name: self._known.get(stored_name(name)) for name in names}

    def _result(self, step: DerivedStep) -> Columns | None:
        if not step.code.queries():  # A job is known only by what it last wrote.
            schema = self._schemas.get(step.table)
            return schema and Columns(schema, complete=False, typed=False)
        sql = step.code.text()
        if not (step.spec.inputs or _parses(step)):  # The plan has reported it.
            return None
        result, faults = self._binder.bind(sql, self._inputs((*step.inputs, *step.lookups)))
        for fault in faults:
            in_file = _place(step.file, (step.layer, step.name, "sql"), fault)
            _report(step.file, (step.spec.sql_file, fault.line) if step.spec.sql_file else in_file, step.table, fault)
        return result

    def _check_columns(self, step: DerivedStep, result: Columns) -> None:
        for at, name in _named_columns(step):
            if stored_column(name) not in result.schema.names:
                _complain_of_column(step, at, name, result, "the result")
        for position, check in enumerate(step.spec.checks):
            table, name = check.referenced_table, str(check.references).rpartition(".")[2]
            other = self._known.get(stored_name(table or ""))
            if table and other and stored_column(name) not in other.schema.names:
                _complain_of_column(step, ("checks", position, "references"), name, other, table)

    def _check_conditions(self, step: DerivedStep, result: Columns | None) -> None:
        conditions: dict[Location, str | None] = {("deleted_when",): step.spec.deleted_when}
        conditions |= {("checks", place, "condition"): check.condition for place, check in enumerate(step.spec.checks)}
        for at, condition in ((at, condition) for at, condition in conditions.items() if condition):
            try:
                read = tuple(reference.name for reference in condition_references(condition))
            except BadSqlError:  # The plan has reported it.
                continue
            alias = "checked" if at[0] == "checks" else "_typed"
            sql = f"SELECT NOT coalesce(({condition}\n), false) AS failed FROM _rows {alias}"
            for fault in self._binder.bind(sql, {"_rows": result, **self._inputs(read)})[1]:
                step.complain(f"A condition of {step.table}: {_advised(fault)}", *at, warning=not fault.certain)

    def _as_stored(self, step: DerivedStep, table: str, written: Columns) -> Columns:
        """A table that keeps its rows also keeps its earlier columns, in their stored types."""
        if not step.spec.write_mode.keeps_rows:
            return written
        stored = self._schemas.get(table)
        return Columns(widened(stored, written.schema), written.complete and self._sees_lake, written.typed)


def _parses(step: DerivedStep) -> bool:
    try:
        step.code.references()
    except BadSqlError:
        return False
    return True


def _with_versions(step: DerivedStep, result: Columns) -> Columns:
    if not step.spec.write_mode.versioned:
        return result
    kept = [column for column in result.schema if not column.name.startswith("_") or column.name == "_rescued"]
    return replace(result, schema=pa.schema([*kept, *VERSION_COLUMNS]))


def _named_columns(step: DerivedStep) -> Iterator[tuple[Location, str]]:
    """The result's columns that the table's settings name, each with its place."""
    spec = step.spec
    settings = {"key": spec.key, "by": spec.by, "track": spec.track, "ignore": spec.ignore}
    for setting, names in (settings | {"as_of": [spec.as_of], "subject": [spec.subject]}).items():
        yield from (((setting,), name) for name in names or () if name)
    for position, check in enumerate(spec.checks):
        for setting, names in {"not_null": check.not_null, "unique": check.unique, "column": [check.column]}.items():
            yield from ((("checks", position, setting), name) for name in names or () if name)


def _complain_of_column(step: Step, at: Location, name: str, columns: Columns, holder: str) -> None:
    own = [column for column in columns.schema.names if not column.startswith("_")]
    advice = suggestion(name, columns.schema.names, f"It has {', '.join(own)}.")
    message = f"`{at[-1]}` of {step.table} names `{name}`, which {holder} does not have. {advice}"
    step.complain(message if columns.complete else f"{message} {_MAY_COME}", *at, warning=not columns.complete)


def _place(file: PipelineFile, at: Location, fault: Fault) -> tuple[str, int]:
    first = file.document.text_lines.get(at)
    return file.path, first + fault.line - 1 if first else file.document.line(*at)


def _report(file: PipelineFile, place: tuple[str, int], name: str, fault: Fault) -> None:
    file.problems.append(Problem(*place, f"The SQL of {name}: {_advised(fault)}", file.name, not fault.certain))


def _advised(fault: Fault) -> str:
    return fault.message if fault.certain else f"{fault.message} {_MAY_COME}"
