"""Says which settings of a table are templates, and fills each in the way that its place needs."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

from pilake.pipeline.base import CONNECTION_FIELD, BronzeSpec, TableSpec
from pilake.pipeline.context import TemplateContext
from pilake.pipeline.derived import DerivedSpec
from pilake.pipeline.document import Location
from pilake.pipeline.placeholders import TemplateError, as_text, placeholders
from pilake.pipeline.templates.places import fill_command, fill_path, fill_text, fill_url
from pilake.pipeline.templates.sql import fill_sql

S = TypeVar("S", bound=TableSpec)
Fill = Callable[[str, Location], Any]

# These say what a table is and which code fills it, so the plan needs them to be the same for every run.
_FIXED = {*BronzeSpec.model_fields, "cursor", "stream", "streams", "build", "manifest", "job"}
_JSON = ("body", "filter", "config")  # Here a placeholder that stands alone keeps its value's type.
_EXPANDED = ("config", "env")  # Here ${password} is later replaced by a connection's.
_MONGODB_CODE = ("$where", "$function", "$accumulator", "$expr", "$regex")


def is_template(spec: TableSpec, at: Location) -> bool:
    if isinstance(spec, DerivedSpec):
        return at[0] in ("sql", "deleted_when") or (at[0], at[-1]) == ("checks", "condition")
    return at[0] not in _FIXED


def texts_of(spec: TableSpec) -> Iterator[tuple[Location, str]]:
    """Each text of the spec that has double braces, with its place."""
    found: list[tuple[Location, str]] = []

    def note(text: str, at: Location) -> str:
        found.append((at, text))
        return text

    _mapped(spec, (), note)
    return (pair for pair in found if pair[0][0] != "description")


def fill_derived(spec: DerivedSpec, context: TemplateContext, *, any_file: bool = False) -> DerivedSpec:
    def fill(text: str, at: Location) -> str:
        return fill_sql(text, context, any_file=any_file) if is_template(spec, at) else text

    return _mapped(spec, (), fill)


def fill_source(spec: S, context: TemplateContext, dialect_of: Callable[[str], str | None]) -> S:
    """`dialect_of` gives a connection's SQL dialect, or None to leave a query as it is."""

    def fill(text: str, at: Location) -> Any:
        if not (is_template(spec, at) and placeholders(text)) or at[0] == "command":
            return text
        if at == ("query",):
            dialect = dialect_of(fill_text(getattr(spec, "connection", None) or "", context))
            return fill_sql(text, context, dialect) if dialect else text
        if at in (("url",), ("path",), ("member",)):
            return (fill_url if at == ("url",) else fill_path)(text, context)
        return _fill_setting(text, at, context)

    filled = _mapped(spec, (), fill)
    if (command := getattr(spec, "command", None)) and placeholders(str(command)):
        return filled.model_copy(update={"command": fill_command(command, context)})
    return filled


def _fill_setting(text: str, at: Location, context: TemplateContext) -> Any:
    found = placeholders(text)
    for placeholder in filter(lambda one: one.params, found):
        value = as_text(placeholder.value(context))
        if at[0] in _EXPANDED and _fields(fill_text(text, context)) != _fields(text):
            raise TemplateError(placeholder, "has a value that would be taken for a field of the connection.")
        if at[0] == "filter" and set(at) & set(_MONGODB_CODE) and not re.fullmatch(r"[\w -]*", value):
            raise TemplateError(placeholder, "is in MongoDB's code, so it takes only letters, digits, spaces and -.")
        if at[0] == "headers" and not value.isprintable():
            raise TemplateError(placeholder, "is in a header, so its value must be one line of text.")
    if at[0] in _JSON and re.fullmatch(r"\{\{[^{}]*\}\}", text):
        return found[0].value(context)
    return fill_text(text, context)


def _fields(text: str) -> list[str]:
    return re.findall(CONNECTION_FIELD, text)


def _mapped(value: Any, at: Location, fill: Fill) -> Any:
    if isinstance(value, str):
        return fill(value, at) if "{{" in value else value
    if isinstance(value, list):
        return [_mapped(item, (*at, position), fill) for position, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _mapped(item, (*at, key), fill) for key, item in value.items()}
    if isinstance(value, BaseModel):
        given = {name: _mapped(getattr(value, name), (*at, name), fill) for name in value.model_fields_set}
        return value.model_copy(update=given)
    return value
