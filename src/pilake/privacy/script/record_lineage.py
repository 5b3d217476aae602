"""Proves from a script's code that a frame which it builds from records has the source's own keys for its labels.

That holds where the records go from a parser into the frame with nothing on the way that could change a key.
"""

import ast
import re

from pilake.privacy.script.data_flow import DataFlow
from pilake.privacy.script.known_calls import BUILDS_FRAME

# Each parser is listed with the number of positional arguments that leave its keys alone.
_PARSERS = {
    re.compile(r"(json|orjson|ujson|simplejson|pickle|joblib)\.loads?|csv\.DictReader|.*\.find"): 1,
    re.compile(r"pyarrow\..*read_(table|feather|csv|json)"): 1,
    re.compile(r"yaml\.\w*load"): 2,
    re.compile(r".*\.(json|get_all_records)"): 0,
}
_KEEP_KEYS = {
    *("delimiter", "dialect", "quotechar", "quoting", "escapechar", "skipinitialspace", "strict", "Loader"),
    *("filter", "filters", "limit", "sort", "data", "dtype", "orient", "record_path", "meta", "max_level", "errors"),
}


def lines_with_own_keys(flow: DataFlow) -> frozenset[int]:
    """The script's lines on which every frame that is built has the source's own keys."""
    lines: dict[bool, set[int]] = {True: set(), False: set()}
    for call, name in flow.calls.items():
        if BUILDS_FRAME.fullmatch(name):
            lines[_keeps_keys(flow, call, name)].update(range(call.lineno, (call.end_lineno or call.lineno) + 1))
    return frozenset(lines[True] - lines[False])


def _keeps_keys(flow: DataFlow, builder: ast.Call, name: str) -> bool:
    if isinstance(builder.func, ast.Attribute) and builder.func.attr == "to_pandas":
        return _is_parsed(flow, builder.func.value, frozenset())
    records = [*builder.args, *(keyword.value for keyword in builder.keywords if keyword.arg == "data")]
    positional = 3 if name.endswith("json_normalize") else 1
    return bool(records) and _has_plain_arguments(builder, positional) and _is_parsed(flow, records[0], frozenset())


def _has_plain_arguments(call: ast.Call, positional: int) -> bool:
    unpacks = any(isinstance(argument, ast.Starred) for argument in call.args)
    return not unpacks and len(call.args) <= positional and all(keyword.arg in _KEEP_KEYS for keyword in call.keywords)


def _is_parsed(flow: DataFlow, node: ast.AST | None, followed: frozenset[str]) -> bool:
    """Whether an expression holds nothing but what a parser returned. `followed` are the variables on the way here."""
    match node:
        case ast.Name(id=name):
            values = flow.values_given_to(name)
            return name in followed or (bool(values) and all(_is_parsed(flow, v, followed | {name}) for v in values))
        case ast.Subscript(value=inner) | ast.ListComp(elt=inner) | ast.GeneratorExp(elt=inner):
            return _is_parsed(flow, inner, followed)
        case ast.List(elts=items):
            return all(_is_parsed(flow, item, followed) for item in items)
        case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner]):
            return _is_parsed(flow, inner, followed)
        case ast.Call(func=ast.Attribute(value=inner, attr="get"), args=[_, *defaults]):
            return all(_is_parsed(flow, part, followed) for part in (inner, *defaults))
        case ast.Call():
            counts = (count for parser, count in _PARSERS.items() if parser.fullmatch(flow.calls[node]))
            # A record that goes anywhere but into a frame could be changed there.
            return any(_has_plain_arguments(node, n) for n in counts) and bool(flow.consumers(node, BUILDS_FRAME))
    return False
