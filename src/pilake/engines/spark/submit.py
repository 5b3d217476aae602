"""How a Spark application is configured and started."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from pilake.engines.spark.jars import java, spark_home
from pilake.errors import ConfigError
from pilake.lake.store import Store
from pilake.pipeline.derived import SparkSettings

DRIVER = Path(__file__).with_name("driver.py")


@dataclass(frozen=True, kw_only=True)
class Submission:
    """Secrets are only in the environment and in the two files, which only their owner can read."""

    name: str
    master: str
    properties: Path
    manifest: Path  # the driver's one argument
    env: dict[str, str] = field(repr=False)
    output: Callable[[str], None]  # It takes each line that the application prints. No line may be logged otherwise.


Submit = Callable[[Submission], None]


def configuration(
    master: str, settings: SparkSettings, store: Store, jars: list[Path], extra: Mapping[str, str]
) -> dict[str, str]:
    conf = {
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
        "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
        "spark.sql.shuffle.partitions": str(4 * (settings.cores or 2)),
        # With version 1, only the files of each task's committed attempt ever leave the `_temporary` folder.
        "spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version": "1",
        # With this on, Spark 4.2.0 hangs on a Python UDF that reads straight from Parquet (SPARK-58241).
        "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false",
        "spark.log.level": "FATAL",  # Spark's own errors quote the values that failed
        "spark.ui.showConsoleProgress": "false",
    }
    local = master.partition("[")[0] == "local"
    if local:
        conf |= {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    if settings.memory:
        conf["spark.driver.memory" if local else "spark.executor.memory"] = settings.memory
    if settings.cores:
        conf["spark.cores.max"] = str(settings.cores)
    if jars:
        conf["spark.driver.extraClassPath"] = os.pathsep.join(map(str, jars))
        conf["spark.sql.extensions"] = "io.delta.sql.DeltaSparkSessionExtension"
        conf["spark.sql.catalog.spark_catalog"] = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
        conf["spark.databricks.delta.snapshotPartitions"] = "1"
        if not local and "spark.executor.extraClassPath" not in extra:
            conf["spark.jars"] = ",".join(jar.as_uri() for jar in jars)
    if s3 := store.s3:
        options = {
            "access.key": s3.access_key,
            "secret.key": s3.secret_key,
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "endpoint.region": s3.region,
            "input.stream.type": "classic",
            **({"endpoint": s3.endpoint, "path.style.access": "true"} if s3.endpoint else {}),
        }
        conf |= {f"spark.hadoop.fs.s3a.{name}": value for name, value in options.items()}
    return {**conf, **extra}


def write_properties(path: Path, conf: Mapping[str, str]) -> None:
    def escaped(text: str) -> str:
        return re.sub(r"[\\\n\r]", lambda match: f"\\u{ord(match[0]):04x}", text)

    path.touch(mode=0o600)
    path.write_text("".join(f"{name}={escaped(value)}\n" for name, value in conf.items()), encoding="utf-8")


def environment() -> dict[str, str]:
    """Makes spark-submit use this Python and its PySpark, whatever else is installed."""
    path = os.pathsep.join([str(spark_home() / "bin"), os.environ.get("PATH", "")])
    python = {
        "PYSPARK_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable),
        "PYSPARK_DRIVER_PYTHON": sys.executable,
    }
    return {"SPARK_HOME": str(spark_home()), "PATH": path, "AWS_EC2_METADATA_DISABLED": "true", **python}


def check_java_options(options: str) -> None:
    """Raise if these are why Spark did not start, as no retry would mend that. They may hold a password."""
    name = "PILAKE_SPARK_JAVA_OPTIONS"
    if "Xmx" in options:
        raise ConfigError(f"Spark does not allow -Xmx in {name}.", "Set the table's `spark.memory` instead.")
    try:
        command = [java(), "-XX:+IgnoreUnrecognizedVMOptions", *shlex.split(options), "-version"]  # as Spark does
    except ValueError:
        raise ConfigError(f"{name} has an unclosed quote or ends in a backslash.", "Correct it.") from None
    with suppress(subprocess.TimeoutExpired):  # it may be waiting for a debugger
        if subprocess.run(command, capture_output=True, timeout=60).returncode:
            raise ConfigError(f"Java does not start with {name}.", "To see why, give them to `java ... -version`.")


def spark_submit(job: Submission) -> None:
    """Run the application in Apache Spark."""
    program = spark_home() / "bin" / ("spark-submit.cmd" if os.name == "nt" else "spark-submit")
    options = ["--master", job.master, "--name", job.name, "--properties-file", str(job.properties)]
    run_driver([str(program), *options], job)


def run_driver(launcher: list[str], job: Submission) -> None:
    """The driver leaves its own verdict, so the exit status is not needed."""
    command, env = [*launcher, str(DRIVER), str(job.manifest)], {**os.environ, **job.env}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or []:
                job.output(line)
            process.wait()
        finally:
            end_application(process)


def end_application(process: subprocess.Popen[str]) -> None:
    """Stop a driver that is still running. A cluster ends an application whose driver has gone."""
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(process.pid)
            for member in [*root.children(recursive=True), root]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
