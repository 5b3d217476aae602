"""Makes the steps of a pipeline file, and finds what each of them reads."""

from pilake.pipeline.base import BronzeSpec
from pilake.pipeline.code import Code, PythonJob, SparkJob, Sql
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.document import Location, UnreadableError, read_text
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.problems import Problem
from pilake.pipeline.python_jobs import PythonSourceStep, check_job
from pilake.pipeline.references import BadSqlError, Reference, condition_references
from pilake.pipeline.sources.python import PythonSource
from pilake.pipeline.steps import DerivedStep, SourceStep, Step, source_outputs, stored_name
from pilake.pipeline.templates.steps import read_templates
from pilake.workspace import Workspace


def make_steps(file: PipelineFile, workspace: Workspace) -> list[Step]:
    steps: list[Step] = [_source_step(file, name, spec, workspace) for name, spec in file.pipeline.bronze.items()]
    for layer in ("silver", "gold"):
        for name, spec in getattr(file.pipeline, layer).items():
            code = _code(file, (layer, name, spec.code_key), spec, workspace)
            outputs = tuple(f"{layer}.{name}{suffix}" for suffix in spec.suffixes())
            step = DerivedStep(table=f"{layer}.{name}", spec=spec, file=file, outputs=outputs, code=code or Sql(""))
            read_templates(step)
            found = _named_inputs(step) if code and not spec.inputs else _declared_inputs(step)
            step.inputs = tuple(dict.fromkeys(reference.name for reference in found))
            step.lookups = _lookups(step)
            step.incremental = _incremental(step, found)
            if isinstance(code, PythonJob):
                check_job(step, code, str(spec.python_job), "python_job")
            steps.append(step)
    return steps


def _source_step(file: PipelineFile, name: str, spec: BronzeSpec, workspace: Workspace) -> SourceStep:
    step = SourceStep(table=f"bronze.{name}", spec=spec, file=file, outputs=source_outputs(f"bronze.{name}", spec))
    if isinstance(spec, PythonSource):
        step = PythonSourceStep(**vars(step), code=PythonJob(workspace.python_jobs_dir / spec.job, "extract"))
        check_job(step, step.code, spec.job, "job")
    read_templates(step)
    step.parts = step.as_parts()
    step.outputs = tuple(output for part in step.parts for output in part.outputs) or step.outputs
    return step


def _code(file: PipelineFile, at: Location, spec: DerivedSpec, workspace: Workspace) -> Code | None:
    """None means that the file of a query could not be read, which is reported as a mistake."""
    if spec.spark_job is not None:
        if not (job := workspace.spark_jobs_dir / spec.spark_job).is_file():
            file.complain(at, f"There is no file spark_jobs/{spec.spark_job}. Create it, or correct the name.")
        return SparkJob(job)
    if spec.python_job is not None:
        return PythonJob(workspace.python_jobs_dir / spec.python_job)
    if spec.sql_file is None:
        return Sql(spec.sql or "")
    path = workspace.root / spec.sql_file.replace("\\", "/")
    try:
        return Sql(read_text(path))
    except OSError:
        file.complain(at, f"There is no file {path.name} at that path. Paths are relative to the workspace.")
    except UnreadableError as error:
        file.complain(at, f"{path.name}: {error}")
    return None


def _declared_inputs(step: DerivedStep) -> list[Reference]:
    for position, name in enumerate(step.spec.inputs):
        step.places[name.lower()] = (step.file.path, step.file.document.line(step.layer, step.name, "inputs", position))
    return [Reference(name.lower(), 1, 0) for name in step.spec.inputs]


def _named_inputs(step: DerivedStep) -> list[Reference]:
    at: Location = (step.layer, step.name, "sql")

    def place(line: int) -> tuple[str, int]:
        if step.spec.sql_file:
            return step.spec.sql_file, line
        first = step.file.document.text_lines.get(at)
        return step.file.path, first + line - 1 if first else step.file.document.line(*at)

    try:
        found = step.code.references()
    except BadSqlError as error:
        advice = "Correct it. If DuckDB does accept it, list the tables that it reads under `inputs`."
        step.file.problems.append(
            Problem(*place(error.line), f"The SQL of {step.table}: {error}. {advice}", step.pipeline)
        )
        return []
    for reference in found:
        step.places.setdefault(reference.name, place(reference.line))
    return found


def _lookups(step: DerivedStep) -> tuple[str, ...]:
    spec = step.spec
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


def _incremental(step: DerivedStep, found: list[Reference]) -> tuple[str, ...]:
    spec = step.spec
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
