"""Submits a job through Airflow's Spark provider."""

import os
from collections.abc import Iterator
from contextlib import suppress

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowException

from pilake.engines.spark.submit import DRIVER, Submission, end_application
from pilake.errors import ConfigError


def provider_submit(job: Submission) -> None:
    try:
        from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
    except ImportError:
        raise ConfigError(
            "A spark_job needs Airflow's Spark provider.", 'Install it: pip install ".[spark]".'
        ) from None

    class Hook(SparkSubmitHook):
        @classmethod
        def get_connection(cls, conn_id: str) -> Connection:
            return Connection(conn_id=conn_id, conn_type="spark", host=job.master)

        def _process_spark_submit_log(self, itr: Iterator[str]) -> None:
            """The provider would log every line, whatever secret or personal value it holds."""
            for line in itr:
                job.output(line)

    hook = Hook(name=job.name, properties_file=str(job.properties), application_args=[str(job.manifest)])
    try:
        with suppress(AirflowException):  # The driver writes its own result, which says more than this error.
            hook.submit(str(DRIVER), env={**os.environ, **job.env}, errors="replace")
    finally:
        if hook._submit_sp:
            end_application(hook._submit_sp)
