"""Placeholders such as {{ ds }}, in Airflow's spelling: finding them in a text, and working out their values.

They are not run through Jinja. A value must stay a value in SQL, in an address and in a path, and a pipeline's other
braces must stay as they are.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from pilake.pipeline.context import TemplateContext
from pilake.pipeline.params import Value
from pilake.pipeline.problems import suggestion

DATES = ("ds", "ds_nodash", "ts", "logical_date", "data_interval_start", "data_interval_end")
NAMES = (*DATES, "macros", "params")
ADVICE = f"The placeholders are {', '.join(DATES)}, macros.ds_add, macros.ds_format and params.NAME."

# Braces count only around something that starts with a name, so '{{1,2},{3,4}}' and '{{a,b}}' are plain text.
_BRACES = re.compile(r"\{\{\s*(([A-Za-z_]\w*)(?:\s*[.\[(|+-][^{}\n]{0,300}?)?)\s*\}\}", re.ASCII)
_FILTERS = {"ds": "%Y-%m-%d", "ds_nodash": "%Y%m%d"}
_PARTS = ("year", "month", "day", "hour", "minute")


class TemplateError(ValueError):
    """A placeholder that cannot be filled, or a value that cannot go where its placeholder is."""

    def __init__(self, placeholder: "Placeholder", cause: str) -> None:
        super().__init__(f"{placeholder} {cause}")
        self.placeholder = placeholder


@dataclass(frozen=True)
class Placeholder:
    expression: str

    def __str__(self) -> str:
        return f"{{{{ {self.expression} }}}}"

    @property
    def dated(self) -> bool:
        return any(isinstance(node, ast.Name) and node.id in DATES for node in ast.walk(self._tree()))

    @property
    def params(self) -> set[str]:
        """The parameters that it uses. Their values come from whoever starts a run, and not from the file's author."""
        return set(filter(None, map(_param_name, ast.walk(self._tree()))))

    def value(self, context: TemplateContext) -> Value:
        try:
            value = _evaluate(self._tree(), context)
        except (ValueError, OverflowError) as error:
            raise TemplateError(self, f"cannot be filled: {error}") from None
        return value.isoformat(" ") if isinstance(value, datetime) else value

    def _tree(self) -> ast.expr:
        try:
            return ast.parse(self.expression, mode="eval").body
        except SyntaxError:
            raise TemplateError(self, f"is not a placeholder. {ADVICE}") from None


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def placeholders(text: str) -> list[Placeholder]:
    return [Placeholder(found[1]) for found in _BRACES.finditer(text) if found[2] in NAMES]


def lookalikes(text: str) -> list[str]:
    """Braces around a name that Pilake does not know. They stay as they are, and may be a slip or somebody else's."""
    return [found[0] for found in _BRACES.finditer(text) if found[2] not in NAMES]


def substitute(text: str, write: Callable[[Placeholder, str], str]) -> str:
    """`write` is given each placeholder with the text before it. What it gives is not searched again."""
    return _BRACES.sub(
        lambda found: write(Placeholder(found[1]), text[: found.start()]) if found[2] in NAMES else found[0], text
    )


def as_glob(path: str) -> str:
    """A pattern that matches whatever a path may come to be."""
    return re.sub(r"\*{3,}", "**", substitute(path, lambda *_: "*"))


def _param_name(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(ast.Name("params"), name) | ast.Subscript(ast.Name("params"), ast.Constant(str(name))):
            return name
    return None


def _evaluate(node: ast.expr, context: TemplateContext) -> Value | datetime:
    if name := _param_name(node):
        if name not in context.params:
            raise ValueError(
                f"there is no parameter `{name}`. {suggestion(name, context.params, 'Declare it under `params`.')}"
            )
        return context.params[name]
    match node:
        case ast.Name(name) if name in DATES:
            return getattr(context, name)
        case ast.Constant(str(value) | int(value)):
            return value
        case ast.UnaryOp(ast.USub(), operand) if type(number := _evaluate(operand, context)) is int:
            return -number
        case ast.Call(ast.Attribute(ast.Name("macros"), macro), arguments, []):
            return _macro(macro, [_evaluate(argument, context) for argument in arguments])
        case ast.BinOp(owner, ast.BitOr()) | ast.Call(ast.Attribute(owner)) | ast.Attribute(owner):
            if isinstance(moment := _evaluate(owner, context), datetime):
                return _formatted(moment, node)
    raise ValueError(f"Pilake does not know `{ast.unparse(node)}`. {ADVICE}")


def _macro(name: str, arguments: list[Value | datetime]) -> str:
    match name, arguments:
        case "ds_add", [str(day), int(days)]:
            return (date.fromisoformat(day) + timedelta(days=days)).isoformat()
        case "ds_format", [str(day), str(given), str(wanted)]:
            return datetime.strptime(day, given).strftime(wanted)
    raise ValueError("the macros are ds_add(ds, DAYS) and ds_format(ds, '%Y-%m-%d', FORMAT).")


def _formatted(moment: datetime, node: ast.expr) -> Value:
    match node:
        case ast.BinOp(right=ast.Name("ts")) | ast.Call(ast.Attribute(attr="isoformat"), [], []):
            return moment.isoformat()
        case ast.BinOp(right=ast.Name(name)) if name in _FILTERS:
            return moment.strftime(_FILTERS[name])
        case ast.Call(ast.Attribute(attr="strftime"), [ast.Constant(str(pattern))], []):
            return moment.strftime(pattern)
        case ast.Attribute(attr=part) if part in _PARTS:
            return int(getattr(moment, part))
    raise ValueError(f"a moment takes | ds, | ds_nodash, | ts, .strftime(FORMAT) or .{', .'.join(_PARTS)}.")
