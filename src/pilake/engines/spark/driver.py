"""The script that spark-submit runs: it gives a user's job its inputs, and writes the result and a verdict."""

import importlib
import json
import os
import re
import runpy
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

_ABOUT_THE_CODE = (
    "AnalysisException",
    "ParseException",
    "NameError",
    "AttributeError",
    "ImportError",
    "ModuleNotFoundError",
)
_PASSING = (
    "ConnectException|SocketTimeout|UnknownHost|Unable to execute HTTP"
    "|All masters are unresponsive|ExecutorLostFailure|Master removed"
)


class JobError(Exception):
    """A mistake whose message is safe to show."""


def run(manifest: dict[str, Any]) -> None:
    job = Path(manifest["job"])
    search_path = list(sys.path)
    sys.path.insert(0, str(job.parent))
    verdict: dict[str, Any] = {}
    try:
        (_run_script if manifest["script"] else _run_transform)(job, manifest)
    except SystemExit as stop:
        verdict = {"error": f"{job.name} exited with a failure status."} if stop.code else {}
    except Exception as error:
        verdict = {"error": _describe(error, job), "transient": bool(re.search(_PASSING, str(error)))}
    finally:
        sys.path[:] = search_path
    Path(manifest["verdict"]).write_text(json.dumps(verdict))


def _session(job: Path, manifest: dict[str, Any]) -> SparkSession:
    spark = SparkSession.builder.getOrCreate()
    if not str(spark.sparkContext.master).startswith("local"):
        for module in job.parent.glob("*.py"):  # a function that runs on an executor may come from a sibling file
            spark.sparkContext.addPyFile(str(module))
    if setup := manifest.get("setup"):
        getattr(importlib.import_module(setup["module"]), setup["function"])(spark, setup["argument"])
    return spark


def _run_script(job: Path, manifest: dict[str, Any]) -> None:
    os.environ.update(manifest["variables"])
    sys.argv = [str(job)]
    _session(job, manifest)
    runpy.run_path(str(job), run_name="__main__")


def _run_transform(job: Path, manifest: dict[str, Any]) -> None:
    spark = _session(job, manifest)
    inputs = {}
    for name, source in manifest["inputs"].items():
        schema = StructType.fromJson(source["schema"])
        files = source["files"]
        inputs[name] = spark.read.schema(schema).parquet(*files) if files else spark.createDataFrame([], schema)
    result = runpy.run_path(str(job))["transform"](spark, **inputs)
    if not isinstance(result, DataFrame):
        raise JobError(f"transform must return a DataFrame, and it returned {type(result).__name__}")
    result.write.parquet(manifest["target"])


def _describe(error: Exception, job: Path) -> str:
    """Where the job failed and why, without the values that Spark and Python put in their messages."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent == job.parent]
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else job.name
    kind, text = type(error).__name__, str(error)
    if isinstance(error, JobError) or kind in _ABOUT_THE_CODE or (kind == "TypeError" and "transform()" in text):
        return ": ".join([place, kind, *text.splitlines()[:1]])
    causes = re.findall(r"\[[A-Z][A-Z_.]+\]|\b[\w.]*[A-Z]\w+(?:Exception|Error)\b", text)
    return (
        f"{place}: {' '.join(list(dict.fromkeys([kind, *causes]))[:6])} (the message is not shown: it may hold data)."
    )


def _stop_with(worker: int) -> None:
    """End the application if the worker is killed, so that it does not hold the cluster."""
    while psutil.pid_exists(worker):
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    _manifest = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    threading.Thread(target=_stop_with, args=(_manifest["worker"],), daemon=True).start()
    run(_manifest)
