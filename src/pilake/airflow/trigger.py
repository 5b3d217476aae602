"""Reads what a DAG run asks for: its date, its parameters and its options."""

from airflow.sdk import Context

from pilake.pipeline.steps import Step
from pilake.project.request import Request


def request_of(context: Context, step: Step) -> Request:
    conf = context["dag_run"].conf or {}
    return Request(force=conf.get("force") is True, allow_deletes=conf.get("allow_deletes") is True)
