"""Reads a script's code, refuses a way in that the guard cannot cover, and wraps the ones that it must be told of."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from pilake.errors import ConfigError
from pilake.lake.names import plain_name
from pilake.privacy.peek import columns_of, head_of

GUARD = "_pilake"
_ELSEWHERE = re.compile(r"(polars|duckdb|pyspark|dask|modin|vaex|ibis|datatable|petl|subprocess|pandas\.io\.\w+s)\b")
_DYNAMIC = re.compile(
    r"exec|eval|os\.(system|popen|exec\w+|spawn\w+|fork)|runpy\.\w+|importlib\.reload|pandas\.HDFStore"
)
_PANDAS_READ = re.compile(r"pandas\.(.*\.)?(read_\w+|ExcelFile)")
_BUILDS = re.compile(r"pandas\.(DataFrame(\.from_records|\.from_dict)?|json_normalize)|.*\.to_pandas")
_RECORDS = re.compile(r"(json|orjson|ujson|simplejson|pickle|joblib)\.loads?|yaml\.\w*load|.*\.json")
_RAW = re.compile(
    r"csv\.(reader|DictReader)|.*\.fetch(all|many)|numpy\.(loadtxt|genfromtxt|fromfile)|fastparquet\.ParquetFile"
    r"|pyarrow\..*(read_\w+|ParquetFile|ParquetDataset|dataset|open_\w+)"
)
_OPENS = re.compile(r"(.*\.)?open|.*\.(read_text|read_bytes|ZipFile)")
_COPIES = re.compile(r"shutil\.(copy\w*|move)")


class Script:
    def __init__(self, path: Path, frame: str, subjects: list[str]) -> None:
        self.path, self._frame, self._subjects = path, frame.rpartition(".")[2], subjects
        try:
            self.tree = ast.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
        except (SyntaxError, ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", 1), getattr(error, "msg", "it is nested too deeply")
            raise ConfigError(f"{path}:{line}: this is not a Python script: {cause}.", "It was not run.") from None
        self._nodes = list(ast.walk(self.tree))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._imports = dict(self._imported())
        self._calls = {node: self._dotted(node.func) for node in self._nodes if isinstance(node, ast.Call)}
        self._wraps: dict[ast.AST, str] = {}

    def instrumented(self) -> ast.Module:
        self._check_frame()
        for call, name in self._calls.items():
            if _DYNAMIC.fullmatch(name):
                raise self._refusal(call, f"it calls {name}, and what that reads cannot be seen")
            if _PANDAS_READ.fullmatch(name):
                self._check_columns(call)
                self._wraps.setdefault(call, "frame" if self._is_frame(call) else "read")
            elif _RAW.fullmatch(name) or _RECORDS.fullmatch(name):
                self._follow_records(call, name)
            elif _OPENS.fullmatch(name) or _COPIES.fullmatch(name):
                self._follow_file(call, name)
            elif _BUILDS.fullmatch(name) and self._is_frame(call):
                self._wraps.setdefault(call, "built")
        return ast.fix_missing_locations(_Wrapper(self._wraps).visit(self.tree))

    def _imported(self) -> Iterator[tuple[str, str]]:
        for node in self._nodes:
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if found := _ELSEWHERE.match(name):
                    raise self._refusal(node, f"it imports {found[0]}, which can read data without pandas' readers")
                plain = isinstance(node, ast.Import) and not alias.asname
                yield (name.partition(".")[0],) * 2 if plain else (alias.asname or alias.name, name)

    def _dotted(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._dotted(node.value)}.{node.attr}"
        return self._imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    def _check_frame(self) -> None:
        bound = (n for n in self._nodes if isinstance(n, ast.arg) or isinstance(getattr(n, "ctx", None), ast.Store))
        if self._frame not in map(_name, bound):
            raise self._refusal(self.tree, f"it never gives a value to `{self._frame}`", "Name its frame with --frame.")
        reads = any(_PANDAS_READ.fullmatch(name) or _BUILDS.fullmatch(name) for name in self._calls.values())
        reads |= any(str(_name(node)).startswith("read_") for node in self._nodes)
        folder = self.path.parent
        own = (name.partition(".")[0] for name in self._imports.values())
        if not (reads or any((folder / f"{name}.py").exists() or (folder / name).is_dir() for name in own)):
            raise self._refusal(self.tree, "it reads nothing with pandas")

    def _check_columns(self, call: ast.Call) -> None:
        for keyword in call.keywords:
            if keyword.arg in ("usecols", "columns") and isinstance(keyword.value, ast.List | ast.Tuple | ast.Set):
                names = [getattr(item, "value", None) for item in keyword.value.elts]
                plain = {plain_name(name) for name in names if isinstance(name, str)}
                if len(plain) == len(names) and self._is_frame(call) and not plain >= set(self._subjects):
                    raise self._refusal(
                        call, "it reads the frame without the subject column", f"Add it to {keyword.arg}."
                    )

    def _is_frame(self, call: ast.Call) -> bool:
        """Whether a call's result, perhaps after some methods, is given to the frame's name."""
        node: ast.AST = call
        while isinstance(parent := self._parents[node], ast.Attribute | ast.Subscript | ast.Call):
            if node is not getattr(parent, "func", getattr(parent, "value", None)):
                return False
            node = parent
        return self._frame in map(_name, _targets(parent))

    def _follow_records(self, call: ast.Call, name: str) -> None:
        """Rows that pandas did not read can be guarded only if they go into a frame and nowhere else."""
        if builders := self._consumers(call, _BUILDS):
            self._wraps.update({one: "frame" if self._is_frame(one) else "read" for one in builders})
        elif _RAW.fullmatch(name):
            raise self._refusal(call, f"it reads rows with {name.lstrip('?.')}, and uses them outside a DataFrame")
        else:
            self._wraps[call] = "plain"  # perhaps only settings, which the run will tell

    def _follow_file(self, call: ast.Call, name: str) -> None:
        readers = re.compile("|".join(pattern.pattern for pattern in (_PANDAS_READ, _BUILDS, _RAW, _RECORDS)))
        if consumers := self._consumers(call, readers):
            self._wraps[call.func] = "feeding"
            self._wraps.update({one: "read" for one in consumers if _BUILDS.fullmatch(self._calls[one])})
            return
        modes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
        reads = _COPIES.fullmatch(name) or all(str(getattr(mode, "value", "w")).startswith("r") for mode in modes)
        path = getattr(call.args[0], "value", None) if call.args else None
        if reads and isinstance(path, str) and set(map(plain_name, columns_of(head_of(path)))) >= set(self._subjects):
            raise self._refusal(call, f"it uses the dataset's file with {name.lstrip('?.')}, outside a DataFrame")

    def _consumers(self, source: ast.AST, wanted: re.Pattern[str], depth: int = 0) -> list[ast.Call]:
        """The wanted calls that a value goes into. There are none if any of it goes elsewhere."""
        node, parent = source, self._parents[source]
        while not isinstance(parent, ast.stmt | ast.withitem):
            if isinstance(parent, ast.Call) and wanted.fullmatch(self._calls[parent]):
                return [parent]
            passes = isinstance(parent, ast.Call) and node is not parent.func
            if passes and not re.fullmatch(r"list|tuple|dict|io\.\w+", self._calls[parent]):  # type: ignore[index]
                return []
            if isinstance(parent, ast.comprehension):
                whole = self._parents[parent]
                inner = getattr(whole, "elt", None)
                as_it_is = isinstance(inner, ast.Name) or (inner and _RECORDS.fullmatch(self._calls.get(inner, "")))
                if not as_it_is:
                    return []
                if inner and wanted.fullmatch(self._calls.get(inner, "")):
                    return [inner]
            node, parent = parent, self._parents[parent]
        names = [target.id for target in _targets(parent) if isinstance(target, ast.Name)]
        if len(names) != 1 or depth > 3:
            return []
        scope = self._parents[parent] if isinstance(parent, ast.withitem) else self.tree
        uses = [
            n for n in ast.walk(scope) if isinstance(n, ast.Name) and n.id == names[0] and isinstance(n.ctx, ast.Load)
        ]
        found = [self._consumers(use, wanted, depth + 1) for use in uses if not self._is_harmless(use)]
        return [call for calls in found for call in calls] if all(found) else []

    def _is_harmless(self, use: ast.Name) -> bool:
        parent = self._parents[use]
        return self._calls.get(parent) == "len" or _name(parent) in ("close", "seek", "name", "namelist")  # type: ignore[call-overload]

    def _refusal(self, node: ast.AST, reason: str, advice: str = "Read the dataset with pandas.") -> ConfigError:
        line = f":{node.lineno}" if hasattr(node, "lineno") else ""
        return ConfigError(f"{self.path}{line}: the script cannot be guarded: {reason}. It was not run.", advice)


class _Wrapper(ast.NodeTransformer):
    def __init__(self, wraps: dict[ast.AST, str]) -> None:
        self._wraps = wraps

    def visit(self, node: ast.AST) -> ast.Module:
        self.generic_visit(node)
        if isinstance(node, ast.expr) and node in self._wraps:
            method = ast.Attribute(ast.Name(GUARD, ast.Load()), self._wraps[node], ast.Load())
            site = [ast.Constant(node.lineno)] if self._wraps[node] == "built" else []
            node = ast.copy_location(ast.Call(method, [node, *site], []), node)
        return node  # type: ignore[return-value]


def shown(tree: ast.Module, arguments: dict[str, object]) -> str:
    """The instrumented script as text that runs by itself."""
    given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    start = ast.parse(f"from pilake.privacy.script.guard import start\n{GUARD} = start({given})\ndel start").body
    futures = [n for n, node in enumerate(tree.body, 1) if getattr(node, "module", None) == "__future__"]
    first = max(futures, default=int(ast.get_docstring(tree) is not None))
    return ast.unparse(ast.Module([*tree.body[:first], *start, *tree.body[first:]], []))


def _name(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.withitem):
        return [node.optional_vars] if node.optional_vars else []
    if isinstance(node, ast.AnnAssign | ast.NamedExpr | ast.For):
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []
