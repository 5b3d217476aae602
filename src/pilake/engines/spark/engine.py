"""Runs a Spark job between a staging folder in the lake and the worker's DuckDB session."""

import ast
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from pilake.engines.base import Computation
from pilake.engines.spark import jars
from pilake.engines.spark.submit import (
    Submission,
    Submit,
    check_java_options,
    configuration,
    environment,
    spark_submit,
    write_properties,
)
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.layout import LOG, WORK
from pilake.lake.parquet import ParquetFiles
from pilake.lake.quoting import literal, qualified
from pilake.lake.selection import Selection
from pilake.lake.snapshot import DataFile
from pilake.lake.types import conform, widened


@dataclass(frozen=True, kw_only=True)
class SparkRunner:
    """Where and how jobs are submitted. `master` wins over the table's `spark.master` and PILAKE_SPARK_MASTER."""

    submit: Submit = spark_submit
    master: str | None = None
    conf: Mapping[str, str] = field(default_factory=dict, repr=False)

    def compute(self, computation: Computation) -> AbstractContextManager[str]:
        return _run_job(computation, self)


@contextmanager
def _run_job(computation: Computation, runner: SparkRunner) -> Iterator[str]:
    lake, setup = computation.session.lake, computation.setup
    inputs = {name: computation.unfiltered.get(name) for name in computation.step.inputs}
    job = lake.workspace.spark_jobs_dir / str(computation.step.spec.spark_job)
    script = not _defines_transform(job)
    jars.java()
    found = jars.installed(lake.workspace.spark_jars_dir, required=script or lake.store.s3 is not None)
    lake.store.delete_folder(f"{WORK}/{computation.step.table}")  # what a killed run left
    work = f"{WORK}/{computation.step.table}/{uuid.uuid4().hex}"
    try:
        manifest = (
            _script_manifest(computation, inputs, work) if script else _transform_manifest(computation, inputs, work)
        )
        _submit(computation, runner, found, {"job": str(job), "script": script, "setup": setup, **manifest})
        yield _result_sql(computation, f"{work}/result")
    finally:
        with suppress(PilakeError, OSError):
            lake.store.delete_folder(work)


def _defines_transform(job: Path) -> bool:
    try:
        module = ast.parse(job.read_bytes(), job.name)
    except SyntaxError as error:
        raise ConfigError(f"spark_jobs/{job.name}:{error.lineno}: {error.msg}.", "Correct the job.") from None
    names = {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
    constants = {node.value for node in ast.walk(module) if isinstance(node, ast.Constant)}
    return "transform" in names and not constants & {"target_path", "TARGET_PATH"}


def _spark_uri(computation: Computation, key: str) -> str:
    return computation.session.lake.store.uri(key).replace("s3://", "s3a://", 1)


def _stage(computation: Computation, name: str, folder: str) -> tuple[pa.Schema, list[DataFile]]:
    batches = computation.session.stream(f"FROM {qualified(name)}")
    schema = widened(None, batches.schema)
    files = ParquetFiles(computation.session.lake.store, folder, computation.scratch)
    try:
        for batch in batches:
            files.write(conform(batch, schema, name))
        return schema, files.finish()
    finally:
        files.discard()


def _argument_names(inputs: Mapping[str, Any]) -> dict[str, str]:
    """`silver.orders` is the argument `orders`, or `silver_orders` if another input has the same name."""
    short = [name.partition(".")[2] for name in inputs]
    return {
        name: own if short.count(own) == 1 else name.replace(".", "_") for name, own in zip(inputs, short, strict=True)
    }


def _transform_manifest(computation: Computation, inputs: Mapping[str, Selection | None], work: str) -> dict[str, Any]:
    sources = {}
    for name, argument in _argument_names(inputs).items():
        selection = inputs[name]
        if selection and selection.whole_files:
            schema, keys = selection.snapshot.schema, [selection.snapshot.key(file) for file in selection.files]
        else:
            schema, files = _stage(computation, name, f"{work}/{name}")
            keys = [f"{work}/{name}/{file.path}" for file in files]
        paths = [re.sub(r"[\[\]{}*?]", r"\\\g<0>", _spark_uri(computation, key)) for key in keys]  # Spark expands globs
        sources[argument] = {"schema": json.loads(Schema.from_arrow(schema).to_json()), "files": paths}
    return {"inputs": sources, "target": _spark_uri(computation, f"{work}/result")}


def _script_manifest(computation: Computation, inputs: Mapping[str, Selection | None], work: str) -> dict[str, Any]:
    """A plain script reads Delta tables that hold exactly what its inputs show."""
    store = computation.session.lake.store
    variables = {"source_format": "delta", "target_path": _spark_uri(computation, f"{work}/result")}
    for name, argument in _argument_names(inputs).items():
        folder = f"{work}/{name}"
        schema, files = _stage(computation, name, folder)
        actions = [AddAction(f.path, f.size, {}, 0, True, json.dumps({"numRecords": f.rows})) for f in files]
        with computation.session.lake.explained(name):
            create_table_with_add_actions(
                store.uri(folder), Schema.from_arrow(schema), actions, storage_options=store.delta_options()
            )
        variables[f"source_path_{argument}"] = _spark_uri(computation, folder)
        variables.setdefault("source_path", _spark_uri(computation, folder))
    return {"variables": {**variables, **{name.upper(): value for name, value in variables.items()}}}


def _submit(computation: Computation, runner: SparkRunner, found: list[Path], manifest: dict[str, Any]) -> None:
    lake, settings, scratch = computation.session.lake, computation.step.spec.spark, computation.scratch
    local = f"local[{settings.cores or '*'}]"
    master = runner.master or settings.master or lake.workspace.settings.spark_master or local
    submission = Submission(
        name=f"pilake {computation.step.table}",
        master=master,
        properties=scratch / "spark.properties",
        manifest=scratch / "manifest.json",
        env=environment(),
    )
    verdict_file = scratch / "verdict.json"
    verdict_file.unlink(missing_ok=True)  # a replay submits several jobs from one scratch folder
    conf = {"spark.local.dir": str(scratch / "spark"), "spark.sql.warehouse.dir": str(scratch / "warehouse")}
    if options := lake.workspace.settings.spark_java_options:
        conf |= {f"spark.{part}.extraJavaOptions": options for part in ("driver", "executor")}
    write_properties(submission.properties, conf | configuration(master, settings, lake.store, found, runner.conf))
    submission.manifest.touch(mode=0o600)  # the set-up's argument may be a key
    submission.manifest.write_text(json.dumps({**manifest, "verdict": str(verdict_file), "worker": os.getpid()}))
    runner.submit(submission)
    if not verdict_file.exists():
        if options:
            check_java_options(options)
        raise TransientError(
            f"Spark stopped before the job of {computation.step.table} ended.",
            f"Check that {master} is up and has enough memory. Spark's output is in the log, or shown by --verbose.",
        )
    verdict = json.loads(verdict_file.read_text())
    if "error" in verdict:
        raise (TransientError if verdict.get("transient") else PilakeError)(
            f"The job of {computation.step.table} failed. {verdict['error']}"
        )


def _result_sql(computation: Computation, folder: str) -> str:
    session, store = computation.session, computation.session.lake.store
    entries = sorted(store.entries(folder), key=lambda entry: entry.key)
    if any(f"/{LOG}/" in entry.key for entry in entries):
        with session.lake.explained(computation.step.table):
            rows = DeltaTable(store.uri(folder), storage_options=store.delta_options()).scan()
        session.connection.register("_spark_result", pa.RecordBatchReader.from_stream(rows))
        return "FROM _spark_result"
    files = [entry for entry in entries if entry.key.endswith(".parquet") and "/_temporary/" not in entry.key]
    if not files:
        raise PilakeError(
            f"spark_jobs/{computation.step.spec.spark_job} wrote no Delta or Parquet table to target_path.",
            "Write the result there, or define transform(spark, **inputs) and return it.",
        )
    paths = ", ".join(literal(session.location(entry.key, entry.size)) for entry in files)
    partitioned = any("=" in entry.key.removeprefix(folder) for entry in files)
    return f"FROM read_parquet([{paths}], hive_partitioning = {partitioned}, hive_types_autocast = false)"
