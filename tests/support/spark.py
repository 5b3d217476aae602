"""Real Spark and Sail for the tests. Starting Spark takes half a minute, so most jobs share one session."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from pilake.engines.spark import jars
from pilake.errors import PilakeError
from tests.support.tools import CACHE, conda_bin, missing, stop_tree

ON_SAIL = pytest.param("sail", marks=pytest.mark.slow)
ON_SPARK_IN_LONG = pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.long])
# For the few tests of `job_project` that meet Spark in `make test` too.
always_on_both = pytest.mark.parametrize(
    "job_project", [ON_SAIL, pytest.param("spark", marks=pytest.mark.spark)], indirect=True
)
_NO_VERIFYING = "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"  # a tenth of Spark's start
SHORT_JOBS = {"PILAKE_SPARK_JAVA_OPTIONS": f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC {_NO_VERIFYING}"}
# Runs Pilake's own driver for each manifest, as spark-submit would, but keeps the JVM between jobs.
_SERVER = """
import json, os, sys
from pyspark.sql import SparkSession
from pilake.engines.spark import driver

replies = os.fdopen(int(sys.argv[1]), "w", buffering=1)
for line in sys.stdin:
    manifest, properties = json.loads(line)
    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 1).getOrCreate()
    for setting in open(properties).read().splitlines():
        name, _, value = setting.partition("=")
        if name.startswith("spark.hadoop."):
            spark.sparkContext._jsc.hadoopConfiguration().set(name.removeprefix("spark.hadoop."), value)
    driver.run(json.load(open(manifest)))
    replies.write("done\\n")
"""
# Gives each job a process and a Sail of its own, as Pilake does, but imports PySpark only once.
_SAIL_SERVER = """
import json, os, sys, warnings
warnings.simplefilter("ignore", FutureWarning)
import pyspark.sql.connect.session, pyspark.sql.connect.udf, pyspark.worker
from pilake.engines.spark import driver, sail_session

replies = os.fdopen(int(sys.argv[1]), "w", buffering=1)
for line in sys.stdin:
    manifest, env = json.loads(line)
    if not os.fork():
        os.environ.update(env)
        driver.run(json.load(open(manifest)))
        os._exit(0)
    os.wait()
    replies.write("done\\n")
"""


def spark_settings():
    """The settings with which a workspace can run Spark jobs. Java and the jars are fetched on first use."""
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        os.environ["JAVA_HOME"] = str(conda_bin("openjdk=17").parent / "lib" / "jvm")
    folder = CACHE / "spark-jars"
    with FileLock(f"{folder}.lock"):
        try:
            jars.installed(folder, required=True)
        except PilakeError:
            try:
                jars.install(folder)
            except PilakeError as error:
                missing(str(error))
    return {"PILAKE_SPARK_JARS": str(folder), **SHORT_JOBS}


def declare(project, job, **keys):
    """A pipeline `p`, in which this job makes silver.t from t.csv."""
    project.write("spark_jobs/job.py", job)
    table = {"spark_job": "job.py", "inputs": ["bronze.t"], **keys}
    project.pipeline("p", {"bronze": {"t": {"source": "file", "path": "t.csv"}}, "silver": {"t": table}})


class _Warm:
    """A process that is started for the first job, and is then told of each in a line."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None

    def _start(self, program, env):
        read, write = os.pipe()
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", program, str(write)],
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                pass_fds=[write],
                cwd=self.folder,
            )
        os.close(write)
        self.replies = os.fdopen(read)

    def _run(self, job, settings):
        with (self.folder / "log").open(errors="replace") as log:
            log.seek(0, os.SEEK_END)
            print(json.dumps([str(job.manifest), settings]), file=self.process.stdin, flush=True)
            assert self.replies.readline(), (self.folder / "log").read_text()[-3000:]
            for line in log:
                job.output(line)

    def stop(self):
        if self.process:
            stop_tree(self.process)


class WarmSpark(_Warm):
    def submit(self, job):
        if self.process is None:
            own = ("spark.local.dir", "spark.sql.warehouse.dir")
            lines = [line for line in job.properties.read_text().splitlines() if not line.startswith(own)]
            lines += [f"{name}={self.folder / name}" for name in own]
            (self.folder / "properties").write_text("\n".join(lines))
            arguments = f"--master local[1] --properties-file {self.folder / 'properties'} pyspark-shell"
            self._start(_SERVER, {**job.env, "PYSPARK_SUBMIT_ARGS": arguments})
        self._run(job, str(job.properties))


class WarmSail(_Warm):
    def submit(self, job):
        if self.process is None:
            self._start(_SAIL_SERVER, {})
        self._run(job, job.env)
