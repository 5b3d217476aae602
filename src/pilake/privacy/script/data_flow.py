"""Follows a value through a script's code, by the names that it is given."""

import ast
import re
from collections.abc import Iterator

_MAX_STEPS = 6
_CONTAINERS = re.compile(r"list|tuple|dict|io\.\w+")
_COLLECTS = re.compile(r"(\w+)\.(append|extend)")
_HARMLESS_ATTRIBUTES = ("close", "seek", "name", "namelist", "append", "extend")


class DataFlow:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self.nodes = list(ast.walk(tree))
        self._parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.imports = list(self._imported())
        self._aliases = {alias: meaning for _, _, alias, meaning in self.imports}
        self.calls = {node: self._dotted(node.func) for node in self.nodes if isinstance(node, ast.Call)}

    def names_given(self, call: ast.Call) -> list[str | None]:
        """The names that a call's result, perhaps after some methods, is given."""
        node: ast.AST = call
        while isinstance(parent := self._parents[node], ast.Attribute | ast.Subscript | ast.Call):
            if node is not getattr(parent, "func", getattr(parent, "value", None)):
                return []
            node = parent
        return list(map(name_of, _targets(parent)))

    def values_given_to(self, variable: str) -> list[ast.expr | None]:
        """Every expression that a variable, or an item of it, takes its value from. None is one that is not known."""
        values: list[ast.expr | None] = []
        for node in self.nodes:
            if isinstance(node, ast.arg) and node.arg == variable:
                values.append(None)
            elif isinstance(node, ast.Name) and node.id == variable and isinstance(node.ctx, ast.Store):
                parent = self._parents[node]
                values.append(getattr(parent, "iter", None) or getattr(parent, "value", None))
            elif isinstance(node, ast.Call) and self.calls[node] in (f"{variable}.append", f"{variable}.extend"):
                values.extend(node.args)
        return values

    def consumers(self, node: ast.AST, wanted: re.Pattern[str], steps: int = 0, part: bool = False) -> list[ast.Call]:
        """Returns the wanted calls that a value goes into, or none at all if any of it goes elsewhere.

        `part` says that the value may be one field of a record, which must not be collected without its subject.
        """
        while not isinstance(parent := self._parents[node], ast.stmt | ast.withitem):
            if isinstance(parent, ast.Call) and wanted.fullmatch(self.calls[parent]):
                return [parent]
            if isinstance(parent, ast.Call) and node is not parent.func:
                collects = _COLLECTS.fullmatch(self.calls[parent])
                if collects and (collects[2] == "extend" or not part):
                    return self._variable_consumers(collects[1], self._tree, wanted, steps, part=False)
                if not _CONTAINERS.fullmatch(self.calls[parent]):
                    return []
            if (
                isinstance(parent, ast.comprehension)
                and (found := self._comprehension_consumers(parent, wanted)) is not None
            ):
                return found
            part |= isinstance(parent, ast.Subscript | ast.Attribute)
            node = parent
        names = [target.id for target in _targets(parent) if isinstance(target, ast.Name)]
        scope = self._parents[parent] if isinstance(parent, ast.withitem) else self._tree
        part &= not isinstance(parent, ast.For)
        return self._variable_consumers(names[0], scope, wanted, steps, part=part) if len(names) == 1 else []

    def _comprehension_consumers(self, loop: ast.comprehension, wanted: re.Pattern[str]) -> list[ast.Call] | None:
        """Returns None if the comprehension only passes its items on, as they are or parsed as JSON."""
        item = getattr(self._parents[loop], "elt", None)
        if isinstance(item, ast.Call) and re.fullmatch(r"\w*json\.loads", self.calls[item]):
            return [item] if wanted.fullmatch(self.calls[item]) else None
        return None if isinstance(item, ast.Name) else []

    def _variable_consumers(
        self, name: str, scope: ast.AST, wanted: re.Pattern[str], steps: int, *, part: bool
    ) -> list[ast.Call]:
        if steps == _MAX_STEPS:
            return []
        uses = (n for n in ast.walk(scope) if isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Load))
        found = [self.consumers(use, wanted, steps + 1, part) for use in uses if not self._is_harmless(use)]
        return [call for calls in found for call in calls] if all(found) else []

    def _is_harmless(self, use: ast.Name) -> bool:
        """Whether a use only counts, skips or tests the rows."""
        parent = self._parents[use]
        call = parent if isinstance(parent, ast.Call) else self._parents[parent]
        name = self.calls[call] if isinstance(call, ast.Call) else ""
        skips = (name == "next" or name.endswith(".readline")) and isinstance(self._parents[call], ast.Expr)
        counts = isinstance(parent, ast.comprehension) and isinstance(getattr(call, "elt", None), ast.Constant)
        tests = isinstance(parent, ast.If | ast.While) or isinstance(getattr(parent, "op", None), ast.Not)
        return skips or counts or tests or (name == "len" and call is parent) or name_of(parent) in _HARMLESS_ATTRIBUTES

    def _imported(self) -> Iterator[tuple[ast.stmt, str, str, str]]:
        """Yields each import statement, what it imports, the name that it binds, and what that name stands for."""
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                    bound = alias.asname or alias.name.partition(".")[0]
                    yield node, name, bound, bound if isinstance(node, ast.Import) and not alias.asname else name

    def _dotted(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._dotted(node.value)}.{node.attr}"
        return self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else "?"


def name_of(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.withitem):
        return [node.optional_vars] if node.optional_vars else []
    if isinstance(node, ast.AnnAssign | ast.NamedExpr | ast.For):
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []
