"""Calls a job's `transform`, in the job's own process."""

import importlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.jobs.failures import blamed_on
from pilake.jobs.frames import batches_of, is_frame, packed, to_pandas
from pilake.jobs.run import PARAMETER, JobRun

if TYPE_CHECKING:
    from pilake.jobs.driver import Send

_ALIASES = {"pd": "pandas", "pl": "polars", "pa": "pyarrow"}
_FORMS = "pandas.DataFrame, polars.DataFrame, polars.LazyFrame, pyarrow.Table or pyarrow.RecordBatchReader"


def call(module: ModuleType, manifest: dict[str, Any], send: "Send") -> None:
    transform = getattr(module, "transform", None)
    if not callable(transform):
        raise ConfigError("There is no function `transform`.", "Define it, with a parameter for each input.")
    readers = {name: pa.ipc.open_stream(pa.OSFile(path)) for name, path in manifest["inputs"].items()}
    hints = {column.name: column.type for reader in readers.values() for column in reader.schema}
    result = transform(**_arguments(transform, readers, manifest))
    for frame in result if isinstance(result, Iterator) and not is_frame(result) else [result]:
        with blamed_on(transform, result):
            _send(frame, hints, send)


def _send(frame: Any, hints: dict[str, pa.DataType], send: "Send") -> None:
    if not is_frame(frame):
        raise DataError(
            f"transform must give a pandas, Polars or Arrow frame, and it gave {type(frame).__name__}.",
            "Return one, or yield several.",
        )
    for batch in batches_of(frame, hints):
        names = [name.lower() for name in batch.schema.names]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise DataError(f"transform gave several columns called `{repeated[0]}`.", "Rename all but one.")
        send("rows", packed(batch))


def _arguments(transform: Any, readers: dict[str, Any], manifest: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(transform).parameters
    rest = next((one for one in parameters.values() if one.kind is one.VAR_KEYWORD), None)
    names = getattr(inspect.unwrap(transform), "__globals__", {})
    arguments = {name: _read(name, reader, parameters.get(name, rest), names) for name, reader in readers.items()}
    if PARAMETER in parameters and PARAMETER not in arguments:
        arguments[PARAMETER] = run = JobRun(manifest["run"])
        if setup := manifest["setup"]:
            getattr(importlib.import_module(setup["module"]), setup["function"])(run, setup["argument"])
    return arguments


def _read(name: str, reader: pa.RecordBatchReader, parameter: inspect.Parameter | None, names: dict[str, Any]) -> Any:
    """An input in the form that its parameter's annotation asks for."""
    match _form(parameter.annotation if parameter else Any, names):
        case "pandas", "DataFrame":
            return to_pandas(reader.read_all(), exact_nested=True)
        case "polars", "DataFrame" | "LazyFrame" as kind:
            frame = importlib.import_module("polars").from_arrow(reader.read_all())
            return frame.lazy() if kind == "LazyFrame" else frame
        case "pyarrow", "Table":
            return reader.read_all()
        case "pyarrow", "RecordBatchReader":
            return reader
    raise ConfigError(f"The parameter `{name}` has an annotation that no input can have.", f"Use {_FORMS}.")


def _form(annotation: Any, names: dict[str, Any]) -> tuple[str, str]:
    """The library and the class. An annotation in quotes may name a library that is imported only for type checkers."""
    if isinstance(annotation, str):
        with suppress(NameError, AttributeError, SyntaxError):
            annotation = eval(annotation, names)
    if annotation in (Any, inspect.Parameter.empty):
        return "pandas", "DataFrame"
    path = f"{annotation.__module__}.{annotation.__name__}" if isinstance(annotation, type) else str(annotation)
    library, kind = path.partition(".")[0], path.rpartition(".")[2]
    return _ALIASES.get(library, library), kind
