"""Personal data is read only for a purpose, only for one, and only through the gate."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pilake.pipeline.code import Code
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.lineage import Relation
from pilake.pipeline.names import plain_name
from pilake.pipeline.ownership import Ownership, subject_not_kept
from pilake.pipeline.purposes import datasets_of, inputs_are_known, lineage, personal_of, purpose_of, stated_purpose
from pilake.pipeline.python_jobs import PythonSourceStep
from pilake.pipeline.reach import may_overlap, sql_paths
from pilake.pipeline.references import BadSqlError
from pilake.pipeline.steps import DerivedStep, SourceStep, Step, stored_name
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from pilake.pipeline.plan import Plan

_LAKE_FOLDER = re.compile(
    r"(?:0[123]_(bronze|silver|gold)|\b_uploads|\b_airbyte|\b_work|\b_privacy)\b(?:/(\w+)(?:/|$))?"
)
_LIKE_A_PATH = re.compile(r"[^\n\0]{0,300}\w([/.][^\n\0]{0,100})")


def check(plan: "Plan", workspace: Workspace) -> None:
    sources = [step for step in plan.sources if step.spec.personal]
    for step in plan.derived:
        _check_purpose(plan, step)
        _check_broken_inputs(plan, step)
        if sources:
            _check_files(plan, step, sources, workspace)
        if step.spec.subject and not datasets_of(plan, step.table) and inputs_are_known(plan, step):
            step.complain(f"{step.table} declares a subject, but reads no personal data.", "subject", warning=True)
        if step.spec.write_mode.versioned and not step.spec.subject:
            _check_subject_is_kept(plan, step)
    for source in plan.sources:
        if sources and not source.spec.personal and (twin := _loaded_by(plan, source, sources, workspace)):
            source.complain(f"{source.table} may load the files of {twin}, but declares no `personal`.", warning=True)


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
    if stated and inputs_are_known(plan, step) and not datasets_of(plan, step.table):
        message = f"{step.table} states a purpose, but no table that it reads declares `personal`: nothing is withheld."
        step.complain(message, "purpose", warning=True)


def _check_broken_inputs(plan: "Plan", step: Step) -> None:
    """A mistake anywhere upstream may have taken a declaration, or the way to it, out of the plan."""
    for name in (*step.inputs, *step.lookups):
        for file, table in _hidden_by_mistakes(plan, name):
            if file.name != step.pipeline and (stated_purpose(step) or _may_be_personal(plan, file, table)):
                step.complain_of_input(
                    name, f"{name} may hold personal data, and {file.path} has a mistake. Correct it."
                )
                break


def _hidden_by_mistakes(plan: "Plan", name: str) -> Iterator[tuple[PipelineFile, str]]:
    """A table or those that it draws on, if the plan may not show what they hold, each with the file at fault."""
    steps = lineage(plan, name)
    read = [name, *(table for step in steps for table in (*step.inputs, *step.lookups))]
    for table in dict.fromkeys(map(stored_name, read)):
        owner = plan.owners.get(table)
        for file in plan.files.values():
            is_rival = owner and file is not owner.file and owner.name in getattr(file.pipeline, owner.layer)
            if is_rival or (owner is None and file.may_declare(table)):
                yield file, table
    for step in steps:  # Code that cannot be read has no inputs.
        if isinstance(step, DerivedStep) and not (step.inputs and inputs_are_known(plan, step)):
            yield from [(step.file, step.table)] if plan.errors(step.pipeline) else []


def _may_be_personal(plan: "Plan", file: PipelineFile, table: str) -> bool:
    """Whether a table that a mistake hides could hold personal data, going by the words in its file."""
    if file.mentions("personal") or table.startswith("bronze."):
        return file.mentions("personal")
    hidden = any(other.invalid and other.mentions("personal") for other in plan.files.values())
    personal = [step.name for step in plan.steps.values() if datasets_of(plan, step.table)]
    return hidden or bool(personal and any(map(file.mentions, ["purpose", "sql_file", *personal])))


def _check_files(plan: "Plan", step: DerivedStep, sources: list[SourceStep], workspace: Workspace) -> None:
    gated = bool(datasets_of(plan, step.table))
    advice = "Read it as a table, so that purpose and consent are checked."
    key = step.spec.code_key
    for path in sql_paths(step.queries()):
        if path is None:
            reason = "a file or table that is chosen as it runs, and so may hold personal data"
        elif reached := _personal_at(plan, path, sources, workspace):
            reason = f"files that may hold the personal data of {reached}"
        elif gated:
            reason = "a file, which a table with a purpose may not do"
        else:
            continue
        step.complain(f"The SQL of {step.table} opens {reason}. {advice}", key)
    for path in _named_paths(step.code):
        if reached := _personal_at(plan, path, sources, workspace):
            step.complain(
                f"{key}s/{getattr(step.spec, key)} names files that may hold the personal data of {reached}. "
                "List the table under `inputs`, with a purpose, and read what the job is given.",
                key,
            )
    for name in _unlisted(step):
        if datasets_of(plan, name):
            step.complain(f"{step.table} reads {name}, which holds personal data. List it, with a purpose.", "inputs")


def _named_paths(code: Code) -> list[str]:
    return [text for text in code.constants() if _LIKE_A_PATH.fullmatch(text) or _LAKE_FOLDER.search(text)]


def _loaded_by(plan: "Plan", source: SourceStep, personal: list[SourceStep], workspace: Workspace) -> str | None:
    """The personal table whose files this source may load."""
    if not isinstance(source, PythonSourceStep):
        return _source_at(source.spec.files(), personal, workspace)
    return next(filter(None, (_personal_at(plan, p, personal, workspace) for p in _named_paths(source.code))), None)


def _unlisted(step: DerivedStep) -> set[str]:
    try:
        return {found.name for found in step.code.references()} - set(step.inputs) if step.spec.inputs else set()
    except BadSqlError:
        return set()


def _personal_at(plan: "Plan", path: str, sources: list[SourceStep], workspace: Workspace) -> str | None:
    if folder := _LAKE_FOLDER.search(path.replace("\\", "/")):
        table = f"{folder[1]}.{folder[2]}"
        if table not in plan.owners or ".." in path:
            return "the lake"
        return table if datasets_of(plan, table) else None
    lake = workspace.settings.lake
    return "the lake" if may_overlap(path, lake, workspace.root) else _source_at(path, sources, workspace)


def _source_at(path: str | None, sources: list[SourceStep], workspace: Workspace) -> str | None:
    for source in sources:
        if path and (own := source.spec.files()):
            same_name = "/" not in path and "*" not in own and own.endswith(f"/{path}")
            if same_name or may_overlap(path, own, workspace.root):
                return source.table
    return None


def _check_subject_is_kept(plan: "Plan", step: DerivedStep) -> None:
    """Catches the plain cases early. The run decides the others, when the inputs' columns are known."""
    owners = {name: personal_of(plan.owners.get(stored_name(name))) for name in step.inputs}
    subjects = {name: list(map(plain_name, personal.subject)) for name, personal in owners.items() if personal}
    if not subjects or len(subjects) < len(owners):
        return
    inputs = {name: Relation(columns, Ownership.of(columns)) for name, columns in subjects.items()}
    if step.code.ownership(inputs).discards:
        step.complain(" ".join(subject_not_kept(step.table, next(iter(subjects.values()))[0])), "write")
