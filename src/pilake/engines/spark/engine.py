"""Runs a job in Spark or in Sail, with a folder in the lake for what it reads and writes."""

import ast
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pilake.engines.base import Computation
from pilake.engines.spark import jars, sail
from pilake.engines.spark.inputs import JobInputs
from pilake.engines.spark.results import result_sql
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
from pilake.jobs.output import JobOutput
from pilake.jobs.run import PARAMETER, offered_run
from pilake.lake.layout import WORK
from pilake.pipeline.names import argument_names
from pilake.redaction import is_secret_name


@dataclass(frozen=True, kw_only=True)
class SparkRunner:
    """Where and how jobs are submitted. `master` wins over the table's `spark.master` and PILAKE_SPARK_MASTER."""

    submit: Submit = spark_submit
    submit_to_sail: Submit = sail.run_in_sail
    master: str | None = None
    conf: Mapping[str, str] = field(default_factory=dict, repr=False)

    @contextmanager
    def compute(self, computation: Computation) -> Iterator[str]:
        job, store = _Job(computation, self), computation.session.lake.store
        store.delete_folder(f"{WORK}/{computation.step.table}")  # what a killed run left
        try:
            job.run()
            yield result_sql(computation, job.result, job.empty)
        finally:
            with suppress(PilakeError, OSError):
                store.delete_folder(job.work)


class _Job:
    """One submission. Making it refuses a job that cannot run on this machine, before any input is prepared."""

    def __init__(self, computation: Computation, runner: SparkRunner) -> None:
        self._computation, self._runner = computation, runner
        self._table, self._settings = computation.step.table, computation.step.spec.spark
        self._store, self._workspace = computation.session.lake.store, computation.session.lake.workspace
        self._path = self._workspace.spark_jobs_dir / str(computation.step.spec.spark_job)
        self._transform = _transform_in(self._path)
        local = f"local[{self._settings.cores or '*'}]"
        self._master = runner.master or self._settings.master or self._workspace.settings.spark_master or local
        self._sail = self._master == sail.MASTER
        if self._sail:
            sail.require_installed()
        else:
            jars.spark_home()
            jars.java()
            required = self._transform is None or self._store.s3 is not None
            self._jars = jars.installed(self._workspace.spark_jars_dir, required=required)
        name = uuid.uuid4().hex
        self._scratch = computation.scratch / name  # A replay submits several jobs from one scratch folder.
        self.work = f"{WORK}/{self._table}/{name}"
        self.result = f"{self.work}/result"
        self.empty = self._scratch / "empty.parquet"

    def run(self) -> None:
        scratch, java_options = self._scratch, self._workspace.settings.spark_java_options
        scratch.mkdir(mode=0o700, parents=True)
        secrets = [value for name, value in self._runner.conf.items() if is_secret_name(name)]
        secrets += [java_options, (self._computation.setup or {}).get("argument") or ""]
        output = JobOutput(self._workspace, self._table, personal=self._computation.personal, secrets=secrets)
        with ExitStack() as stack:
            inputs, submission = self._inputs(stack), self._submission(output)
            submission.manifest.touch(mode=0o600)  # It may hold a key and a token.
            submission.manifest.write_text(json.dumps(self._manifest(inputs, stack)))
            (self._runner.submit_to_sail if self._sail else self._runner.submit)(submission)
        output.end(started=(scratch / "started").exists())
        if not (scratch / "verdict.json").exists():
            if java_options and not self._sail:
                check_java_options(java_options)
            raise self._stopped()
        verdict = json.loads((scratch / "verdict.json").read_text())
        if "error" in verdict:
            raise output.failure(verdict)
        if self._sail:
            inputs.require_files()

    def _inputs(self, stack: ExitStack) -> JobInputs:
        if self._sail:
            address = stack.enter_context(sail.lake_address(self._store))
        else:
            address = self._store.url.replace("s3://", "s3a://", 1)
        return JobInputs(computation=self._computation, work=self.work, address=address, sail=self._sail)

    def _manifest(self, inputs: JobInputs, stack: ExitStack) -> dict[str, Any]:
        """All that the driver is told. The stack holds what must last while the job runs."""
        computation, transform = self._computation, self._transform
        manifest: dict[str, Any] = {
            "job": str(self._path),
            "target": f"{inputs.address}/{self.result}",
            "sail": self._sail,
            "setup": computation.setup,
            "personal": computation.personal,
            "worker": os.getpid(),
            "empty": str(self.empty),
            "started": str(self._scratch / "started"),
            "verdict": str(self._scratch / "verdict.json"),
        }
        if transform is None:
            return {**manifest, "variables": inputs.for_script(manifest["target"])}
        parameters = {parameter.arg for parameter in (*transform.args.args[1:], *transform.args.kwonlyargs)}
        wants_run = PARAMETER in parameters - set(argument_names(computation.step.inputs).values())
        last = transform.body[-1]
        return {
            **manifest,
            "inputs": inputs.for_transform(),
            "run": stack.enter_context(offered_run(self._workspace, computation.facts or {})) if wants_run else None,
            "line": last.lineno if isinstance(last, ast.Return) else transform.lineno,
        }

    def _submission(self, output: JobOutput) -> Submission:
        scratch = self._scratch
        submission = Submission(
            name=f"pilake {self._table}",
            master=self._master,
            properties=scratch / "spark.properties",
            manifest=scratch / "manifest.json",
            env=sail.environment(self._settings, self._store, scratch) if self._sail else environment(),
            output=output.line,
        )
        if not self._sail:
            conf = {"spark.local.dir": str(scratch / "spark"), "spark.sql.warehouse.dir": str(scratch / "warehouse")}
            if options := self._workspace.settings.spark_java_options:
                conf |= {f"spark.{part}.extraJavaOptions": options for part in ("driver", "executor")}
            conf |= configuration(self._master, self._settings, self._store, self._jars, self._runner.conf)
            write_properties(submission.properties, conf)
        return submission

    def _stopped(self) -> TransientError:
        engine = "Sail" if self._sail else "Spark"
        cause = "this machine" if self._sail else f"{self._master} is up and"
        withheld = self._computation.personal and (self._scratch / "started").exists()
        output = "is not shown: it may hold personal data" if withheld else "is in the log, or shown by --verbose"
        return TransientError(
            f"{engine} stopped before the job of {self._table} ended.",
            f"Check that {cause} has enough memory. {engine}'s output {output}.",
        )


def _transform_in(job: Path) -> ast.FunctionDef | None:
    """The job's `transform` function, or None if it is a plain script."""
    try:
        module = ast.parse(job.read_bytes(), job.name)
    except SyntaxError as error:
        raise ConfigError(f"spark_jobs/{job.name}:{error.lineno}: {error.msg}.", "Correct the job.") from None
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    constants = {node.value for node in ast.walk(module) if isinstance(node, ast.Constant)}
    return None if constants & {"target_path", "TARGET_PATH"} else functions.get("transform")
