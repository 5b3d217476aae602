"""Refuses a script that reads data in a way that cannot be guarded, and wraps its other reads in calls of the guard."""

import ast
import glob
import re
import sys
from functools import cached_property
from itertools import islice
from pathlib import Path

from pilake.errors import ConfigError
from pilake.privacy.script.data_flow import DataFlow, name_of
from pilake.privacy.script.known_calls import (
    BUILDS_FRAME,
    CHOOSES_START_METHOD,
    COPIES_FILE,
    INSPECTS_FILE,
    OPENS_FILE,
    OPENS_UNSEEN,
    OTHER_DATA_LIBRARY,
    PANDAS_READER,
    PARSES_DOCUMENT,
    READS_ROWS,
    RETURNS_CURSOR,
    RUNS_UNSEEN_CODE,
    STARTS_WORKERS,
)
from pilake.privacy.script.recognition import has_subjects

GUARD = "_pilake"
_HARMLESS_COMMAND = re.compile(r"cls|clear|pause|mkdir [\w /.-]+")
# Only a forked worker inherits the guard, and Python forks by default only here.
_FORKS_BY_DEFAULT = sys.platform == "linux" and sys.version_info < (3, 14)
_DATA_FILE = re.compile(r"(?i)[^\n\0]{1,200}\.(csv|tsv|txt|jsonl?|parquet|feather|xlsx|gz)")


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
        self._flow = DataFlow(self.tree)
        self._nodes, self._calls, self._consumers = self._flow.nodes, self._flow.calls, self._flow.consumers
        self._guard_methods: dict[ast.AST, str] = {}  # Each expression here is wrapped in that method of the guard.
        self._built_arguments: dict[ast.AST, tuple[int, bool]] = {}  # `Guard.built` takes these too.

    def instrumented(self) -> ast.Module:
        self._check_imports()
        self._check_frame()
        for call, name in self._calls.items():
            self._check_call(call, name)
            if PANDAS_READER.fullmatch(name):
                self._guard_methods.setdefault(call, self._method_for(call))
            elif OPENS_UNSEEN.fullmatch(name):
                self._guard_methods[call.func] = "feeding"
            elif RETURNS_CURSOR.fullmatch(name):
                self._guard_methods.update({one: self._method_for(one) for one in self._consumers(call, BUILDS_FRAME)})
            elif READS_ROWS.fullmatch(name) or PARSES_DOCUMENT.fullmatch(name):
                self._follow_records(call, name)
            elif OPENS_FILE.fullmatch(name) or COPIES_FILE.fullmatch(name):
                self._follow_file(call, name)
            elif BUILDS_FRAME.fullmatch(name):
                self._guard_methods.setdefault(call, "built")
                self._built_arguments[call] = (call.lineno, self._method_for(call) == "frame")
        return ast.fix_missing_locations(_Wrapper(self._guard_methods, self._built_arguments).visit(self.tree))

    def _check_imports(self) -> None:
        for node, name, _, _ in self._flow.imports:
            if found := OTHER_DATA_LIBRARY.match(name):
                raise self._refusal(node, f"it imports {found[0]}, which can read data without pandas' readers")

    def _check_frame(self) -> None:
        bound = (n for n in self._nodes if isinstance(n, ast.arg) or isinstance(getattr(n, "ctx", None), ast.Store))
        if self._frame not in map(name_of, bound):
            raise self._refusal(self.tree, f"it never gives a value to `{self._frame}`", "Name its frame with --frame.")
        reads = any(PANDAS_READER.fullmatch(name) or BUILDS_FRAME.fullmatch(name) for name in self._calls.values())
        reads |= any(str(name_of(node)).startswith("read_") for node in self._nodes)
        folder = self.path.parent
        own = (name.partition(".")[0] for _, name, _, _ in self._flow.imports)
        if not (reads or any((folder / f"{name}.py").exists() or (folder / name).is_dir() for name in own)):
            raise self._refusal(self.tree, "it reads nothing with pandas")

    def _check_call(self, call: ast.Call, name: str) -> None:
        first = _first_constant(call)
        if RUNS_UNSEEN_CODE.fullmatch(name) and not (name == "os.system" and _HARMLESS_COMMAND.fullmatch(str(first))):
            raise self._refusal(call, f"it calls {name}, and what that reads cannot be seen")
        chooses = any(map(CHOOSES_START_METHOD.fullmatch, self._calls.values()))
        if (CHOOSES_START_METHOD.fullmatch(name) and first != "fork") or (
            STARTS_WORKERS.fullmatch(name) and not (_FORKS_BY_DEFAULT or chooses)
        ):
            raise self._refusal(call, "its worker processes are not forked", 'Use threads, or the start method "fork".')

    def _method_for(self, call: ast.Call) -> str:
        """The named frame must be the dataset, unless that is known to be in another of the script's files."""
        return "frame" if self._frame in self._flow.names_given(call) and not self._names_the_dataset else "read"

    @cached_property
    def _names_the_dataset(self) -> bool:
        texts = {n.value for n in self._nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
        names = [text for text in texts if _DATA_FILE.fullmatch(text)]
        patterns = (str(Path(folder, name)) for name in names for folder in (".", "*", self.path.parent))
        return any(has_subjects(path, self._subjects) for one in patterns for path in islice(glob.iglob(one), 5))

    def _follow_records(self, call: ast.Call, name: str) -> None:
        """Rows that pandas did not read can be guarded only if they go into a frame and nowhere else."""
        if builders := self._consumers(call, BUILDS_FRAME):
            self._guard_methods.update({one: self._method_for(one) for one in builders})
        elif name.startswith("csv.") and self._reads_a_file(call):
            return  # It may be a lookup table, so the file is judged when it is opened.
        elif READS_ROWS.fullmatch(name):
            raise self._refusal(call, f"it reads rows with {name.lstrip('?.')}, and uses them outside a DataFrame")
        else:
            self._guard_methods[call] = "plain"  # It may be only settings, which the run will show.

    def _follow_file(self, call: ast.Call, name: str) -> None:
        readers = (PANDAS_READER, BUILDS_FRAME, READS_ROWS, PARSES_DOCUMENT, INSPECTS_FILE)
        consumers = self._consumers(call, re.compile("|".join(pattern.pattern for pattern in readers)))
        if consumers and all(
            self._consumers(one, BUILDS_FRAME) for one in consumers if READS_ROWS.fullmatch(self._calls[one])
        ):
            self._guard_methods[call.func] = "feeding"
            self._guard_methods.update({one: "read" for one in consumers if BUILDS_FRAME.fullmatch(self._calls[one])})
            return
        modes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
        reads = COPIES_FILE.fullmatch(name) or all(str(getattr(mode, "value", "w")).startswith("r") for mode in modes)
        path = _first_constant(call)
        outputs = (_first_constant(one) for one, method in self._calls.items() if ".to_" in method)
        if reads and isinstance(path, str) and path not in outputs and has_subjects(path, self._subjects):
            raise self._refusal(call, f"it uses the dataset's file with {name.lstrip('?.')}, outside a DataFrame")

    def _reads_a_file(self, reader: ast.Call) -> bool:
        return any(reader in self._consumers(call, READS_ROWS) for call, name in self._calls.items() if name == "open")

    def _refusal(self, node: ast.AST, reason: str, advice: str = "Read the dataset with pandas.") -> ConfigError:
        line = f":{node.lineno}" if hasattr(node, "lineno") else ""
        return ConfigError(f"{self.path}{line}: the script cannot be guarded: {reason}. It was not run.", advice)


class _Wrapper(ast.NodeTransformer):
    def __init__(self, guard_methods: dict[ast.AST, str], built_arguments: dict[ast.AST, tuple[int, bool]]) -> None:
        self._guard_methods, self._built_arguments = guard_methods, built_arguments

    def visit(self, node: ast.AST) -> ast.Module:
        self.generic_visit(node)
        if isinstance(node, ast.expr) and node in self._guard_methods:
            method = ast.Attribute(ast.Name(GUARD, ast.Load()), self._guard_methods[node], ast.Load())
            site = list(map(ast.Constant, self._built_arguments[node])) if self._guard_methods[node] == "built" else []
            node = ast.copy_location(ast.Call(method, [node, *site], []), node)
        return node  # type: ignore[return-value]


def standalone_source(tree: ast.Module, arguments: dict[str, object]) -> str:
    """Returns the instrumented script as text that runs by itself."""
    given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    start = ast.parse(f"from pilake.privacy.script.guard import start\n{GUARD} = start({given})\ndel start").body
    futures = [n for n, node in enumerate(tree.body, 1) if getattr(node, "module", None) == "__future__"]
    first = max(futures, default=int(ast.get_docstring(tree) is not None))
    return ast.unparse(ast.Module([*tree.body[:first], *start, *tree.body[first:]], []))


def _first_constant(call: ast.Call) -> object:
    return call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
