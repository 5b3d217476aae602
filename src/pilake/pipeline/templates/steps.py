"""Checks a step's templates when its file is read, and fills them for each run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

from pilake.errors import ConfigError
from pilake.pipeline.code import Sql
from pilake.pipeline.context import TemplateContext, short_digest
from pilake.pipeline.document import Location
from pilake.pipeline.placeholders import (
    ADVICE,
    DATES,
    Placeholder,
    TemplateError,
    as_text,
    lookalikes,
    placeholders,
    substitute,
)
from pilake.pipeline.problems import suggestion
from pilake.pipeline.python_jobs import PythonSourceStep
from pilake.pipeline.steps import DerivedStep, SourceStep, Step
from pilake.pipeline.templates.specs import fill_derived, fill_source, is_template, texts_of
from pilake.pipeline.templates.sql import fill_sql
from pilake.workspace import Workspace

S = TypeVar("S", bound=Step)

_DIALECTS = {
    **{name: name for name in ("postgres", "mysql", "oracle")},
    "postgresql": "postgres",
    "mariadb": "mysql",
    "mssql": "tsql",
    "sqlserver": "tsql",
}


def read_templates(step: Step) -> None:
    """Note what a new step's templates use, and report their mistakes.

    Its SQL is filled as for a run that starts now, so that every rule of the plan reads SQL that parses.
    """
    texts = _texts(step)
    found = tuple(dict.fromkeys(one for at, text in texts for one in _checked(step, at, text)))
    context = step.file.pipeline.context() if found else None
    if found or _job_attributes(step):
        _note_what_rows_depend_on(step)
    if isinstance(step, SourceStep) and step.dated and "mode" not in step.spec.model_fields_set:
        step.spec = step.spec.model_copy(update={"mode": "replace"})
    if context is None:
        return
    step.placeholders = found
    try:
        for placeholder in found:
            placeholder.value(context)
        if isinstance(step, DerivedStep):
            vars(step).update(vars(_filled_derived(step, context, any_file=True)))
        else:
            fill_source(step.spec, context, lambda _: None)
    except TemplateError as error:
        step.complain(str(error), *next((at for at, text in texts if error.placeholder in placeholders(text)), ()))
        if isinstance(step, DerivedStep) and isinstance(step.code, Sql):  # One message is enough for one mistake.
            step.code = Sql(substitute(step.code.sql, lambda *_: "(SELECT NULL)"))


def filled(step: S, context: TemplateContext, workspace: Workspace) -> S:
    """The step with one run's date and parameters in its SQL and settings."""
    if step.dated or step.params:
        step = replace(step, values=digest_of_values(step, context))
    if not step.placeholders:
        return step

    def dialect_of(connection: str) -> str:
        return _DIALECTS.get(workspace.connection(connection).type.partition("+")[0], "sqlite")

    with _explained(step):
        if isinstance(step, DerivedStep):
            return cast(S, _filled_derived(step, context))
        return replace(step, spec=fill_source(step.spec, context, dialect_of))


def _declared(step: Step) -> Any:
    """The step's spec as its file has it, with no placeholder filled."""
    return getattr(step.file.pipeline, step.layer)[step.task.partition(".")[2]]


def _texts(step: Step) -> list[tuple[Location, str]]:
    texts = list(texts_of(_declared(step)))
    if isinstance(step, DerivedStep) and isinstance(step.code, Sql) and step.spec.sql_file:
        texts.append((("sql_file",), step.code.template or step.code.sql))
    return texts


def _job_attributes(step: Step) -> set[str]:
    if not isinstance(step, DerivedStep | PythonSourceStep):
        return set()
    return step.code.run_attributes() & {*DATES, "params"}


def _shaping(step: Step) -> list[Placeholder]:
    """The placeholders that decide its rows. Those of a check only judge them."""
    return [one for at, text in _texts(step) if at[0] != "checks" for one in placeholders(text)]


def _note_what_rows_depend_on(step: Step) -> None:
    attributes = _job_attributes(step)
    step.dated = bool(attributes - {"params"})
    params = set(step.file.pipeline.params if "params" in attributes else ())
    for placeholder in _shaping(step):
        with suppress(TemplateError):  # Filling the step reports it.
            step.dated |= placeholder.dated
            params |= placeholder.params
    step.params = tuple(sorted(params))


def digest_of_values(step: Step, context: TemplateContext) -> str:
    """Equal digests mean that two runs fill the step alike."""
    with _explained(step):
        values = {one.expression: as_text(one.value(context)) for one in _shaping(step)}
    return short_digest(values | {name: context.as_json()[name] for name in _job_attributes(step)})


@contextmanager
def _explained(step: Step) -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise ConfigError(f"{step.table}: {error}") from None


def _checked(step: Step, at: Location, text: str) -> list[Placeholder]:
    if not (is_template(step.spec, at) or (at == ("sql_file",) and text != getattr(step.spec, "sql_file", None))):
        for placeholder in placeholders(text):
            step.complain(f"{placeholder} cannot be used in `{at[0]}`, which is the same for every run.", *at)
        return []
    names = [*DATES, *(f"params.{name}" for name in step.file.pipeline.params)]
    for braces in lookalikes(text):
        name = braces.strip("{ }")
        advice = suggestion(name, names) or suggestion(f"params.{name}", names[len(DATES) :], ADVICE)
        step.doubts += (f"{braces} is no placeholder of Pilake's, so it stays as it is. {advice}",)
        step.complain(step.doubts[-1], *at, warning=True)
    return placeholders(text)


def _filled_derived(step: DerivedStep, context: TemplateContext, *, any_file: bool = False) -> DerivedStep:
    code = step.code
    if isinstance(code, Sql) and placeholders(template := code.template or code.sql):
        used = {name for placeholder in placeholders(template) for name in placeholder.params}
        sql = fill_sql(template, context, any_file=any_file)
        code = Sql(sql, template, tuple(as_text(context.params[name]) for name in sorted(used)))
    return replace(step, code=code, spec=fill_derived(_declared(step), context, any_file=any_file))
