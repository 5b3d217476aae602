"""The script that Spark or Sail runs: it gives a job its inputs, and writes its result and a verdict."""

import importlib
import json
import os
import runpy
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import NullType, StructType, TimestampNTZType

from pilake.engines.spark.failures import verdict_on
from pilake.errors import PilakeError
from pilake.jobs.output import marked_prints
from pilake.jobs.run import PARAMETER, JobRun
from pilake.pipeline.names import stored_columns


def run(manifest: dict[str, Any]) -> None:
    job = Path(manifest["job"])
    search_path = list(sys.path)
    sys.path.insert(0, str(job.parent))
    verdict: dict[str, Any] = {}
    try:
        spark = _session(job, manifest)
        with marked_prints():
            if setup := manifest["setup"]:
                getattr(importlib.import_module(setup["module"]), setup["function"])(spark, setup["argument"])
            Path(manifest["started"]).touch()
            if "variables" in manifest:
                _run_script(job, manifest)
            else:
                _run_transform(job, manifest, spark)
    except (Exception, SystemExit) as error:
        # A plain script may end with `sys.exit(0)`.
        if not (isinstance(error, SystemExit) and not error.code and "variables" in manifest):
            personal = manifest["personal"] and Path(manifest["started"]).exists()
            verdict = verdict_on(error, job, personal=personal, line=manifest.get("line"))
    finally:
        sys.path[:] = search_path
    Path(manifest["verdict"]).write_text(json.dumps(verdict))


def _session(job: Path, manifest: dict[str, Any]) -> SparkSession:
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    if manifest["sail"]:
        from pilake.engines.spark.sail_session import sail_session

        return sail_session(manifest["target"], Path(manifest["empty"]))
    spark = SparkSession.builder.getOrCreate()
    if str(spark.sparkContext.master).partition("[")[0] != "local":
        for module in job.parent.glob("*.py"):  # a function that runs on an executor may come from a sibling file
            spark.sparkContext.addPyFile(str(module))
    return spark


def _run_script(job: Path, manifest: dict[str, Any]) -> None:
    os.environ.update(manifest["variables"])
    sys.argv = [str(job)]
    runpy.run_path(str(job), run_name="__main__")


def _run_transform(job: Path, manifest: dict[str, Any], spark: SparkSession) -> None:
    arguments: dict[str, Any] = {PARAMETER: JobRun(manifest["run"])} if manifest["run"] else {}
    for name, source in manifest["inputs"].items():
        schema = StructType.fromJson(source["schema"])
        files = source["files"]
        arguments[name] = spark.read.schema(schema).parquet(*files) if files else spark.createDataFrame([], schema)
    result = runpy.run_path(str(job))["transform"](spark, **arguments)
    if not isinstance(result, DataFrame):
        raise PilakeError(f"transform must return a DataFrame, and it returned {type(result).__name__}.")
    _as_stored(result, spark).write.parquet(manifest["target"])


def _as_stored(result: DataFrame, spark: SparkSession) -> DataFrame:
    """The result with the names and types that the lake stores, so that the worker need not rewrite its files."""
    fields = result.schema.fields
    names = [field.name for field in fields]
    if repeated := [name for name in names if [other.lower() for other in names].count(name.lower()) > 1]:
        raise PilakeError(f"transform returned several columns called `{repeated[0]}`.", "Rename or drop all but one.")
    casts: dict[type, str] = {NullType: "string"}
    if spark.conf.get("spark.sql.session.timeZone") == "UTC":  # In any other zone, the cast would shift the time.
        casts[TimestampNTZType] = "timestamp"
    stored = stored_columns(names)
    if stored == names and not any(type(field.dataType) in casts for field in fields):
        return result
    numbered = result.toDF(*(f"c{position}" for position in range(len(fields))))
    columns = []
    for own, name, field in zip(numbered.columns, stored, fields, strict=True):
        kind = casts.get(type(field.dataType))
        columns.append((numbered[own].cast(kind) if kind else numbered[own]).alias(name))
    return numbered.select(*columns)


def _stop_with(worker: int) -> None:
    """End the application if the worker is killed, so that it does not hold the cluster."""
    while psutil.pid_exists(worker):
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    _manifest = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    threading.Thread(target=_stop_with, args=(_manifest["worker"],), daemon=True).start()
    run(_manifest)
