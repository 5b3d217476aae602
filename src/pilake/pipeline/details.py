"""What the Lake page may tell of a table beyond its figures. Everyone who can log in to Airflow sees that page."""

import re
from dataclasses import dataclass

import sqlglot
from sqlglot.errors import SqlglotError

from pilake.errors import ConfigError
from pilake.pipeline.code import Sql
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import datasets_of, is_served, lineage, purpose_of
from pilake.pipeline.steps import DerivedStep, SourceStep, Step
from pilake.redaction import secrets_of, without_secrets
from pilake.settings import Settings
from pilake.tax_ids import with_cpfs_masked
from pilake.workspace import Workspace

MAX_SQL = 20_000  # characters
_SHORTEST_SECRET = 8  # A shorter one, such as `true`, is more likely a word of the SQL.


@dataclass(frozen=True, kw_only=True)
class Details:
    """The fields' names are stored in the table's summary."""

    description: str
    column_descriptions: dict[str, str]
    sql: str
    made_by: str  # The source or the job of a table with no SQL.
    lineage: list[str]  # Its own step and those that it draws on, which the page checks against the present files.
    private: bool  # Nothing that may hold a value is shown, whatever `preview` says.
    no_rows: str  # Why no row is shown, or nothing if some are.


def details_of(workspace: Workspace, plan: Plan, step: Step) -> Details:
    private = why_private(plan, step.table)
    sql = made_by = ""
    if isinstance(step, DerivedStep) and isinstance(step.code, Sql):
        sql = step.code.template or step.code.sql  # A run's parameters stay out.
        secrets = {secret for secret in secrets_of(workspace) if len(secret) >= _SHORTEST_SECRET}
        sql = with_cpfs_masked(without_secrets(without_values(sql) if private else sql, secrets)).strip()
    elif isinstance(step, DerivedStep):
        made_by = f"{step.spec.code_key}: {getattr(step.spec, step.spec.code_key)}"
    elif isinstance(step, SourceStep):
        job = getattr(step.spec, "job", None)
        made_by = f"source: {step.spec.source}" + (f", job: {job}" if job else "")
    return Details(
        description=step.spec.description,
        column_descriptions=step.spec.column_descriptions,
        sql=sql if len(sql) <= MAX_SQL else f"{sql[:MAX_SQL]}\n…",
        made_by=made_by,
        lineage=[one.table for one in lineage(plan, step.table)],
        private=bool(private),
        no_rows=why_no_rows(workspace.settings, plan, step.table),
    )


def why_private(plan: Plan, table: str) -> str:
    steps = lineage(plan, table)
    if not steps:
        return "No pipeline writes it."
    if datasets_of(plan, table):
        return "It draws on personal data."
    if purpose_of(plan, table):
        return "It has a purpose."
    if any(plan.errors(step.pipeline) for step in steps):
        return "A pipeline file that it depends on has mistakes, which may hide a purpose."
    if isinstance(steps[0], DerivedStep) and not is_served(plan, steps[0].table):
        return "It is not served."
    return ""


def private_steps(plan: Plan, pipeline: str) -> set[str]:
    """The steps that write a private table, by their names in the pipeline's file."""
    return {step.task for step in plan.ordered(pipeline) if any(why_private(plan, table) for table in step.outputs)}


def why_no_rows(settings: Settings, plan: Plan, table: str) -> str:
    if private := why_private(plan, table):
        return private
    step = lineage(plan, table)[0]
    try:
        if not settings.previews:
            return "PILAKE_PREVIEWS is off."
    except ConfigError as error:  # A typo must neither show rows nor cost the table its summary.
        return str(error)
    if step.spec.preview is False:
        return "It has `preview: false`."
    if isinstance(step, SourceStep) and not step.spec.preview:
        return "Bronze shows rows only with `preview: true`."
    return ""


def without_values(sql: str) -> str:
    """SQL with no comment, text or long number, any of which may be somebody's name or identifier."""
    try:
        tokens = sqlglot.tokenize(sql, read="duckdb")
    except SqlglotError:
        return ""
    pieces, end = [], 0
    for token in tokens:
        gap, text = sql[end : token.start], sql[token.start : token.end + 1]
        if gap.strip():  # Only comments lie between tokens.
            gap = "\n" + re.sub(r"\S.*", "", gap.rpartition("\n")[2]) if "\n" in gap else " "
        if token.token_type.name.endswith("STRING"):
            text = "'…'"
        elif token.token_type.name == "NUMBER" and len(text) > 4:
            text = "…"
        pieces += [gap, text]
        end = token.end + 1
    return "".join(pieces)
