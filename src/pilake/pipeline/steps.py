"""A step: one table of a pipeline file, with what it reads and writes."""

from dataclasses import dataclass, field
from pathlib import Path

from pilake.pipeline.base import BronzeSpec
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.document import Location, UnreadableError, read_text
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.problems import Problem
from pilake.pipeline.references import BadSqlError, Reference, condition_references, references
from pilake.workspace import Workspace


@dataclass
class Step:
    table: str  # as it is named in the file: `silver.orders`
    spec: BronzeSpec | DerivedSpec
    file: PipelineFile = field(repr=False)
    outputs: tuple[str, ...]  # the main table first
    sql: str | None = None
    inputs: tuple[str, ...] = ()  # what the query or job reads, as written: `bronze_all.x` stays so
    lookups: tuple[str, ...] = ()  # what only its checks read
    incremental: tuple[str, ...] = ()  # the inputs of which only unseen loads are read
    upstream: tuple[str, ...] = ()  # the steps that write its inputs, in any pipeline
    places: dict[str, tuple[str, int]] = field(default_factory=dict, repr=False)  # where each input is named
    joined: list[list[str]] = field(default_factory=list, repr=False)  # groups of bronze inputs that are combined

    @property
    def layer(self) -> str:
        return self.table.partition(".")[0]

    @property
    def name(self) -> str:
        return self.table.partition(".")[2]

    @property
    def pipeline(self) -> str:
        return self.file.name

    @property
    def stacks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.spec.needed_stacks()))

    def complain(self, message: str, *keys: str | int, warning: bool = False) -> None:
        self.file.complain((self.layer, self.name, *keys), message, warning=warning)

    def complain_of_input(self, table: str, message: str) -> None:
        self.file.problems.append(Problem(*self.places[table], message.strip(), self.pipeline))


def stored_name(reference: str) -> str:
    """The table behind a name in SQL: `bronze_all.x` is `bronze.x`."""
    return reference.replace("bronze_all.", "bronze.", 1)


def make_steps(file: PipelineFile, workspace: Workspace) -> list[Step]:
    steps = []
    for name, source in file.pipeline.bronze.items():
        outputs = tuple(f"bronze.{name}{suffix}" for suffix in (*source.suffixes(), "_rejects"))
        steps.append(Step(f"bronze.{name}", source, file, tuple(dict.fromkeys(outputs))))
    for layer in ("silver", "gold"):
        for name, spec in getattr(file.pipeline, layer).items():
            step = Step(f"{layer}.{name}", spec, file, tuple(f"{layer}.{name}{suffix}" for suffix in spec.suffixes()))
            found = _spark_inputs(step, spec, workspace) if spec.spark_job else _sql_inputs(step, spec, workspace)
            step.inputs = tuple(dict.fromkeys(reference.name for reference in found))
            step.lookups = _lookups(step, spec)
            step.incremental = _incremental(step, spec, found)
            steps.append(step)
    return steps


def _declared_inputs(step: Step, spec: DerivedSpec) -> list[Reference]:
    for position, name in enumerate(spec.inputs):
        step.places[name.lower()] = (step.file.path, step.file.document.line(step.layer, step.name, "inputs", position))
    return [Reference(name.lower(), 1, 0) for name in spec.inputs]


def _spark_inputs(step: Step, spec: DerivedSpec, workspace: Workspace) -> list[Reference]:
    if not (workspace.spark_jobs_dir / str(spec.spark_job)).is_file():
        step.complain(f"There is no file spark_jobs/{spec.spark_job}. Create it, or correct the name.", "spark_job")
    return _declared_inputs(step, spec)


def _sql_inputs(step: Step, spec: DerivedSpec, workspace: Workspace) -> list[Reference]:
    step.sql = (
        spec.sql if spec.sql_file is None else _read_sql_file(step, workspace.root / spec.sql_file.replace("\\", "/"))
    )
    if step.sql is None or spec.inputs:
        return _declared_inputs(step, spec)
    at: Location = (step.layer, step.name, "sql")

    def place(line: int) -> tuple[str, int]:
        if spec.sql_file:
            return spec.sql_file, line
        first = step.file.document.text_lines.get(at)
        return step.file.path, first + line - 1 if first else step.file.document.line(*at)

    try:
        found = references(step.sql)
    except BadSqlError as error:
        advice = "Correct it. If DuckDB does accept it, list the tables that it reads under `inputs`."
        step.file.problems.append(
            Problem(*place(error.line), f"The SQL of {step.table}: {error}. {advice}", step.pipeline)
        )
        return []
    for reference in found:
        step.places.setdefault(reference.name, place(reference.line))
    return found


def _read_sql_file(step: Step, path: Path) -> str | None:
    try:
        return read_text(path)
    except OSError:
        step.complain(f"There is no file {path.name} at that path. Paths are relative to the workspace.", "sql_file")
    except UnreadableError as error:
        step.complain(f"{path.name}: {error}", "sql_file")
    return None


def _lookups(step: Step, spec: DerivedSpec) -> tuple[str, ...]:
    found: dict[str, Location] = {}
    conditions: list[tuple[Location, str | None]] = [(("deleted_when",), spec.deleted_when)]
    for position, check in enumerate(spec.checks):
        conditions.append((("checks", position), check.condition))
        if check.referenced_table:
            found[check.referenced_table] = ("checks", position)
    for keys, condition in conditions:
        try:
            found |= {reference.name: keys for reference in condition_references(condition)} if condition else {}
        except BadSqlError as error:
            step.complain(f"A condition of {step.table}: {error}. Write one SQL expression, such as total > 0.", *keys)
    for name, keys in found.items():
        step.places.setdefault(name, (step.file.path, step.file.document.line(step.layer, step.name, *keys)))
    return tuple(name for name in found if name not in step.inputs)


def _incremental(step: Step, spec: DerivedSpec, found: list[Reference]) -> tuple[str, ...]:
    bronze = [reference for reference in found if stored_name(reference.name).startswith("bronze.")]
    names = tuple(dict.fromkeys(reference.name for reference in bronze))
    if isinstance(spec.incremental, list):
        named = tuple(name.lower() for name in spec.incremental)
        for name in named:
            if name not in names and found:
                step.complain(f"{name} is not a bronze table that {step.table} reads.", "incremental")
        return tuple(name for name in named if name in names)
    if spec.incremental and found and not names:
        step.complain(
            f"{step.table} reads no bronze table, so it cannot be incremental. Remove the key.", "incremental"
        )
    step.joined = [[other.name for other in bronze if other.branch == branch] for branch in {r.branch for r in bronze}]
    return names if spec.incremental else ()
