"""Personal data is read only for a purpose, only for one, and only through the gate."""

import re
from typing import TYPE_CHECKING

from sqlglot import exp

from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.purposes import datasets_of, personal_of, purpose_of, stated_purpose
from pilake.pipeline.reach import job_texts, may_overlap, sql_paths
from pilake.pipeline.references import BadSqlError, parse_query, references
from pilake.pipeline.steps import Step, stored_name
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan

_LAKE_FOLDER = re.compile(
    r"(?:0[123]_(bronze|silver|gold)|\b_uploads|\b_airbyte|\b_work|\b_privacy)\b(?:/(\w+)(?:/|$))?"
)
_DESTROYS = re.compile(r"(?i)\b(md5\w*|sha\w*|hash|mask_cpf|count|length)\(")


def check(plan: "Plan", workspace: Workspace) -> None:
    sources = [step for step in plan.steps.values() if personal_of(step)]
    for step in plan.steps.values():
        if isinstance(step.spec, DerivedSpec):
            _check_purpose(plan, step)
            _check_broken_inputs(plan, step)
            if sources:
                _check_files(plan, step, step.spec, sources, workspace)
            if step.spec.write == "history" and step.sql:
                _check_subject_is_kept(plan, step)
        elif not personal_of(step) and (twin := _source_at(vars(step.spec).get("path"), sources, workspace)):
            step.complain(f"{step.table} may load the files of {twin}, but declares no `personal`.", warning=True)


def _check_purpose(plan: "Plan", step: Step) -> None:
    stated = stated_purpose(step)
    purposes = {stated: step.table} if stated else {}
    for name in (*step.inputs, *step.lookups):
        if personal_of(plan.owners.get(stored_name(name))) and not stated:
            step.complain_of_input(
                name,
                f"{step.table} reads {name}, which holds personal data, and states no purpose. Add `purpose: NAME`.",
            )
        elif theirs := purpose_of(plan, name):
            purposes.setdefault(theirs, name)
            if len(purposes) > 1:
                uses = " and ".join(f"{table} is for the purpose '{purpose}'" for purpose, table in purposes.items())
                step.complain_of_input(
                    name, f"{uses}. Data cannot be reused for another purpose: build each one from bronze."
                )
    known = all(stored_name(name) in plan.owners for name in step.inputs)
    if stated and known and not datasets_of(plan, step.table):
        message = f"{step.table} states a purpose, but no table that it reads declares `personal`: nothing is withheld."
        step.complain(message, "purpose", warning=True)


def _check_broken_inputs(plan: "Plan", step: Step) -> None:
    """A block with a mistake is left out of the plan, and its declaration with it."""
    for name in (*step.inputs, *step.lookups):
        table = stored_name(name)
        for file in plan.files.values() if table not in plan.owners else ():
            broken = file.name != step.pipeline and {table, table.rpartition("_")[0]} & file.invalid
            anywhere = any(map(personal_of, plan.steps.values())) and not table.startswith("bronze.")
            if broken and (anywhere or "personal" in str(file.document.data)):
                step.complain_of_input(
                    name, f"{name} may hold personal data, and {file.path} has a mistake. Correct it."
                )


def _check_files(plan: "Plan", step: Step, spec: DerivedSpec, sources: list[Step], workspace: Workspace) -> None:
    gated = bool(datasets_of(plan, step.table))
    advice = "Read it as a table, so that purpose and consent are checked."
    key = "spark_job" if spec.spark_job else "sql_file" if spec.sql_file else "sql"
    for path in sql_paths(step):
        if path is None:
            reason = "a file or table that is chosen as it runs, and so may hold personal data"
        elif reached := _personal_at(plan, path, sources, workspace):
            reason = f"files that may hold the personal data of {reached}"
        elif gated:
            reason = "a file, which a table with a purpose may not do"
        else:
            continue
        step.complain(f"The SQL of {step.table} opens {reason}. {advice}", key)
    for text in job_texts(workspace.spark_jobs_dir / spec.spark_job) if spec.spark_job else ():
        like_a_path = re.fullmatch(r"[^\n\0]{0,300}\w([/.][^\n\0]{0,100})", text) or _LAKE_FOLDER.search(text)
        if like_a_path and (reached := _personal_at(plan, text, sources, workspace)):
            step.complain(
                f"spark_jobs/{spec.spark_job} names files that may hold the personal data of {reached}. "
                "List the table under `inputs`, with a purpose, and read what the job is given.",
                key,
            )
    for name in _unlisted(step, spec):
        if datasets_of(plan, name):
            step.complain(f"{step.table} reads {name}, which holds personal data. List it, with a purpose.", "inputs")


def _unlisted(step: Step, spec: DerivedSpec) -> set[str]:
    try:
        return {found.name for found in references(step.sql)} - set(step.inputs) if step.sql and spec.inputs else set()
    except BadSqlError:
        return set()


def _personal_at(plan: "Plan", path: str, sources: list[Step], workspace: Workspace) -> str | None:
    if folder := _LAKE_FOLDER.search(path.replace("\\", "/")):
        table = f"{folder[1]}.{folder[2]}"
        if table not in plan.owners or ".." in path:
            return "the lake"
        return table if datasets_of(plan, table) else None
    lake = workspace.settings.lake
    return "the lake" if may_overlap(path, lake, workspace.root) else _source_at(path, sources, workspace)


def _source_at(path: object, sources: list[Step], workspace: Workspace) -> str | None:
    for source in sources if isinstance(path, str) else ():
        if vars(source.spec)["source"] in ("file", "nfe") and (own := vars(source.spec)["path"]):
            same_name = "/" not in str(path) and "*" not in own and own.endswith(f"/{path}")
            if same_name or may_overlap(str(path), own, workspace.root):
                return source.table
    return None


def _check_subject_is_kept(plan: "Plan", step: Step) -> None:
    """Catches the plain cases early. The run checks the result itself, on either engine."""
    sources = datasets_of(plan, step.table)
    if not sources or any(not personal_of(plan.owners.get(stored_name(name))) for name in step.inputs):
        return
    try:
        query = parse_query(str(step.sql))
    except BadSqlError:
        return
    subjects = [name for source in sources for name in vars(source.spec)["personal"].subject]
    plain = isinstance(query, exp.Select) and len(list(query.find_all(exp.Select))) == 1
    if not plain or not all(re.fullmatch(r"\w+", name, re.ASCII) for name in subjects):
        return
    kept = re.compile(rf"(?i)\b({'|'.join(subjects)}|columns)\b|^(\w+\.)?\*")
    outputs = [column.unalias().sql("duckdb") for column in query.expressions]
    if not any(kept.search(output) and (output[0] == "*" or not _DESTROYS.search(output)) for output in outputs):
        step.complain(
            f"{step.table} is a history table with a purpose, so it must keep the subject or its pseudonym: "
            f"otherwise a person could not be taken out of it. Select {subjects[0]} or pseudonym({subjects[0]}).",
            "write",
        )
