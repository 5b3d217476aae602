"""The fields of the Trigger form, and what a DAG run asks for through them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, Param

from pilake.errors import ConfigError
from pilake.pipeline.params import MAX_CHARACTERS, RUN_OPTIONS
from pilake.pipeline.plan import Plan
from pilake.pipeline.problems import suggestion
from pilake.pipeline.steps import ExportStep, Step

if TYPE_CHECKING:
    from pilake.project.request import Request

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_SWITCHES = {
    "rebuild": "Build the tables again from nothing. Bronze loses its earlier loads, and history its versions.",
    "force": "Also build the tables that would be skipped.",
    "allow_deletes": "Go on with deletions that a table has stopped to ask about.",
}


def form_fields(plan: Plan, name: str) -> dict[str, Param]:
    fields = {}
    for key, param in plan.pipeline(name).params.items():
        schema: dict[str, Any] = {"type": _TYPES[type(param.default)]}
        if param.enum:
            schema["enum"] = [param.accept(choice) for choice in param.enum]
        elif isinstance(param.default, str):  # The form sends null for a field that is left empty.
            schema = {"type": ["string", "null"], "maxLength": MAX_CHARACTERS}
        fields[key] = Param(param.default, description=param.description or None, **schema)
    fields["tables"] = Param(
        None,
        type=["array", "string", "null"],
        description="Only these tables, one on each line. silver.orders+ adds what is made from it, and "
        "+gold.revenue what it is made from.",
    )
    return fields | {key: Param(False, type="boolean", description=text) for key, text in _SWITCHES.items()}


def request_of(context: Context, step: Step | ExportStep) -> "Request":
    from pilake.project.request import Request

    dag_run, pipeline = context["dag_run"], step.file.pipeline
    conf: Mapping[str, Any] = dag_run.conf or {}
    given = {**context.get("params", {}), **conf}  # A hand-written DAG may give a parameter a default of its own.
    scheduled, backfill = dag_run.run_type == "scheduled", dag_run.run_type == "backfill"
    date = dag_run.logical_date or dag_run.run_after
    if scheduled and pipeline.schedule == "@once" and not pipeline.start:  # Airflow dates it at the DAG's start.
        date = dag_run.start_date or date
    start, end = dag_run.data_interval_start, dag_run.data_interval_end
    return Request(
        date=date,
        interval=(start, end) if start and end and start < end else None,
        catching_up=backfill or (scheduled and pipeline.start is not None) or bool(dag_run.clear_number),
        params={key: "" if given[key] is None else given[key] for key in pipeline.params if key in given},
        allow_deletes=conf.get("allow_deletes") is True,
        # In a hand-written DAG the other keys are its author's, and may mean anything.
        **(_options(conf, step, backfill) if dag_run.dag_id == step.pipeline else {}),
    )


def _options(conf: Mapping[str, Any], step: Step | ExportStep, backfill: bool) -> dict[str, Any]:
    if conf.get("rebuild") is True and backfill:
        raise ConfigError("Each run of a backfill would rebuild away the one before.", "Backfill without `rebuild`.")
    known = [*step.file.pipeline.params, *RUN_OPTIONS]
    warnings = [
        f"The run's configuration has `{key}`, which is not used. "
        + suggestion(key, known, "To use it, declare it under `params`.")
        for key in conf
        if key not in known
    ]
    tables = conf.get("tables") or []
    names = " ".join(map(str, tables if isinstance(tables, list) else [tables])).replace(",", " ").split()
    switches = {key: conf.get(key) is True for key in ("rebuild", "force")}
    return {"tables": names or None, "warnings": tuple(warnings), **switches}
