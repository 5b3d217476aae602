"""Real Spark for the tests. Starting it takes half a minute, so most jobs share one session."""

import os
import shutil
import subprocess
import sys

from filelock import FileLock

from pilake.engines.spark import jars
from pilake.errors import PilakeError
from tests.support.tools import CACHE, conda_bin, missing, stop_tree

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


class WarmSpark:
    def __init__(self, folder):
        self.folder = folder
        self.process = None

    def submit(self, job):
        if self.process is None:
            self._start(job)
        self.process.stdin.write(f'["{job.manifest}", "{job.properties}"]\n')
        self.process.stdin.flush()
        assert self.replies.readline(), (self.folder / "log").read_text()[-3000:]

    def _start(self, job):
        own = ("spark.local.dir", "spark.sql.warehouse.dir")
        lines = [line for line in job.properties.read_text().splitlines() if not line.startswith(own)]
        lines += [f"{name}={self.folder / name}" for name in own]
        (self.folder / "properties").write_text("\n".join(lines))
        arguments = f"--master local[1] --properties-file {self.folder / 'properties'} pyspark-shell"
        read, write = os.pipe()
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _SERVER, str(write)],
                env={**os.environ, **job.env, "PYSPARK_SUBMIT_ARGS": arguments},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                pass_fds=[write],
                cwd=self.folder,
            )
        os.close(write)
        self.replies = os.fdopen(read)

    def stop(self):
        if self.process:
            stop_tree(self.process)
