"""Reads a script's code, refuses a way in that the guard cannot cover, and wraps the ones that it must be told of."""

import ast
import glob
import re
import sys
from functools import cached_property
from itertools import islice
from pathlib import Path

from pilake.errors import ConfigError
from pilake.privacy.script.flow import Flow, name_of
from pilake.privacy.script.recognition import has_subjects

GUARD = "_pilake"
_ELSEWHERE = re.compile(r"(polars|duckdb|pyspark|dask|modin|vaex|ibis|datatable|petl|subprocess|pandas\.io\.\w+s)\b")
_DYNAMIC = re.compile(
    r"exec|eval|os\.(system|popen|exec\w+|spawn\w+|fork)|runpy\.\w+|importlib\.reload|pandas\.HDFStore|joblib\.Parallel"
)
_CHORE = re.compile(r"cls|clear|pause|mkdir [\w /.-]+")
_STARTS = re.compile(r"multiprocessing\.(get_context|set_start_method)")
_POOLS = re.compile(r"multiprocessing\.(Pool|Process|pool\.Pool)|.*\.ProcessPoolExecutor")
_FORKS = sys.platform == "linux" and sys.version_info < (3, 14)  # by default. Only a fork inherits the guard
_PANDAS_READ = re.compile(r"pandas\.(.*\.)?(read_\w+|ExcelFile)")
_BUILDS = re.compile(r"pandas\.(DataFrame(\.from_records|\.from_dict)?|json_normalize)|.*\.to_pandas")
_RECORDS = re.compile(r"(json|orjson|ujson|simplejson|pickle|joblib)\.loads?|yaml\.\w*load|.*\.json")
_RAW = re.compile(
    r"csv\.(reader|DictReader)|.*\.fetch(all|many)|numpy\.(loadtxt|genfromtxt|fromfile)|fastparquet\.ParquetFile"
    r"|pyarrow\..*(read_\w+|ParquetFile|ParquetDataset|dataset|open_\w+)"
)
_OPENS = re.compile(r"(.*\.)?open|.*\.(read_text|read_bytes|ZipFile)")
_COPIES = re.compile(r"shutil\.copy\w*")
_CURSORS = re.compile(r".*\.(find|execute|iter_rows|get_all_records)")
_KEEPS_NO_ROW = re.compile(r".*\.sniff|(c?chardet|charset_normalizer)\.detect|hashlib\.file_digest")
_MOVES = re.compile(r"shutil\.move|pandas\.ExcelWriter")  # these open a file, and show the script none of it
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
        self._flow = Flow(self.tree)
        self._nodes, self._calls, self._consumers = self._flow.nodes, self._flow.calls, self._flow.consumers
        self._wraps: dict[ast.AST, str] = {}
        self._sites: dict[ast.AST, tuple[int, bool]] = {}  # further arguments of `Guard.built`

    def instrumented(self) -> ast.Module:
        self._check_imports()
        self._check_frame()
        for call, name in self._calls.items():
            self._check_call(call, name)
            if _PANDAS_READ.fullmatch(name):
                self._wraps.setdefault(call, self._gate_for(call))
            elif _MOVES.fullmatch(name):
                self._wraps[call.func] = "feeding"
            elif _CURSORS.fullmatch(name):
                self._wraps.update({one: self._gate_for(one) for one in self._consumers(call, _BUILDS)})
            elif _RAW.fullmatch(name) or _RECORDS.fullmatch(name):
                self._follow_records(call, name)
            elif _OPENS.fullmatch(name) or _COPIES.fullmatch(name):
                self._follow_file(call, name)
            elif _BUILDS.fullmatch(name):
                self._wraps.setdefault(call, "built")
                self._sites[call] = (call.lineno, self._gate_for(call) == "frame")
        return ast.fix_missing_locations(_Wrapper(self._wraps, self._sites).visit(self.tree))

    def _check_imports(self) -> None:
        for node, name, _, _ in self._flow.imports:
            if found := _ELSEWHERE.match(name):
                raise self._refusal(node, f"it imports {found[0]}, which can read data without pandas' readers")

    def _check_frame(self) -> None:
        bound = (n for n in self._nodes if isinstance(n, ast.arg) or isinstance(getattr(n, "ctx", None), ast.Store))
        if self._frame not in map(name_of, bound):
            raise self._refusal(self.tree, f"it never gives a value to `{self._frame}`", "Name its frame with --frame.")
        reads = any(_PANDAS_READ.fullmatch(name) or _BUILDS.fullmatch(name) for name in self._calls.values())
        reads |= any(str(name_of(node)).startswith("read_") for node in self._nodes)
        folder = self.path.parent
        own = (name.partition(".")[0] for _, name, _, _ in self._flow.imports)
        if not (reads or any((folder / f"{name}.py").exists() or (folder / name).is_dir() for name in own)):
            raise self._refusal(self.tree, "it reads nothing with pandas")

    def _check_call(self, call: ast.Call, name: str) -> None:
        first = _first_constant(call)
        if _DYNAMIC.fullmatch(name) and not (name == "os.system" and _CHORE.fullmatch(str(first))):
            raise self._refusal(call, f"it calls {name}, and what that reads cannot be seen")
        chooses = any(map(_STARTS.fullmatch, self._calls.values()))
        if (_STARTS.fullmatch(name) and first != "fork") or (_POOLS.fullmatch(name) and not (_FORKS or chooses)):
            raise self._refusal(call, "its worker processes are not forked", 'Use threads, or the start method "fork".')

    def _gate_for(self, call: ast.Call) -> str:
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
        if builders := self._consumers(call, _BUILDS):
            self._wraps.update({one: self._gate_for(one) for one in builders})
        elif name.startswith("csv.") and self._reads_a_file(call):
            return  # perhaps a lookup table: the file is judged as it is opened
        elif _RAW.fullmatch(name):
            raise self._refusal(call, f"it reads rows with {name.lstrip('?.')}, and uses them outside a DataFrame")
        else:
            self._wraps[call] = "plain"  # perhaps only settings, which the run will tell

    def _follow_file(self, call: ast.Call, name: str) -> None:
        readers = (_PANDAS_READ, _BUILDS, _RAW, _RECORDS, _KEEPS_NO_ROW)
        consumers = self._consumers(call, re.compile("|".join(pattern.pattern for pattern in readers)))
        if consumers and all(self._consumers(one, _BUILDS) for one in consumers if _RAW.fullmatch(self._calls[one])):
            self._wraps[call.func] = "feeding"
            self._wraps.update({one: "read" for one in consumers if _BUILDS.fullmatch(self._calls[one])})
            return
        modes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
        reads = _COPIES.fullmatch(name) or all(str(getattr(mode, "value", "w")).startswith("r") for mode in modes)
        path = _first_constant(call)
        outputs = (_first_constant(one) for one, method in self._calls.items() if ".to_" in method)
        if reads and isinstance(path, str) and path not in outputs and has_subjects(path, self._subjects):
            raise self._refusal(call, f"it uses the dataset's file with {name.lstrip('?.')}, outside a DataFrame")

    def _reads_a_file(self, reader: ast.Call) -> bool:
        return any(reader in self._consumers(call, _RAW) for call, name in self._calls.items() if name == "open")

    def _refusal(self, node: ast.AST, reason: str, advice: str = "Read the dataset with pandas.") -> ConfigError:
        line = f":{node.lineno}" if hasattr(node, "lineno") else ""
        return ConfigError(f"{self.path}{line}: the script cannot be guarded: {reason}. It was not run.", advice)


class _Wrapper(ast.NodeTransformer):
    def __init__(self, wraps: dict[ast.AST, str], sites: dict[ast.AST, tuple[int, bool]]) -> None:
        self._wraps, self._sites = wraps, sites

    def visit(self, node: ast.AST) -> ast.Module:
        self.generic_visit(node)
        if isinstance(node, ast.expr) and node in self._wraps:
            method = ast.Attribute(ast.Name(GUARD, ast.Load()), self._wraps[node], ast.Load())
            site = list(map(ast.Constant, self._sites[node])) if self._wraps[node] == "built" else []
            node = ast.copy_location(ast.Call(method, [node, *site], []), node)
        return node  # type: ignore[return-value]


def shown(tree: ast.Module, arguments: dict[str, object]) -> str:
    """The instrumented script as text that runs by itself."""
    given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    start = ast.parse(f"from pilake.privacy.script.guard import start\n{GUARD} = start({given})\ndel start").body
    futures = [n for n, node in enumerate(tree.body, 1) if getattr(node, "module", None) == "__future__"]
    first = max(futures, default=int(ast.get_docstring(tree) is not None))
    return ast.unparse(ast.Module([*tree.body[:first], *start, *tree.body[first:]], []))


def _first_constant(call: ast.Call) -> object:
    return call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
