"""Says where a Python job failed and why."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pilake.errors import PilakeError
from pilake.network_errors import is_network_error

_PACKAGE = Path(__file__).parents[1]
_BUSY = (408, 429, 500, 502, 503, 504)  # An HTTP server's answers that a retry may get past.
_ABOUT_THE_CALL = re.compile(r"(transform|extract)\(\) |unsupported operand type")


def verdict_on(error: BaseException, job: Path, folder: Path, *, personal: bool) -> dict[str, Any]:
    """It runs in the job's process. `folder` holds the user's files, of which the last in the stack is blamed."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [vars(error).get("pilake_place", ("", None)), *((frame.filename, frame.lineno) for frame in frames)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    ours = isinstance(error, PilakeError) and Path(frames[-1].filename).is_relative_to(_PACKAGE)
    if ours:
        said = str(error)
    elif personal:
        said = _without_values(error, [name for name, _ in places if Path(name).is_relative_to(folder)])
    else:
        traceback.print_exception(error)
        said = ": ".join(filter(None, [type(error).__name__, str(error).strip()]))
    text = f"{_place(places, job, folder)}: {said}"
    if advice := _advice(error):
        text = f"{text.rstrip('.')}. {advice}"
    return {"error": text, "transient": _may_pass(error)}


@contextmanager
def blamed_on(function: Any, result: object) -> Iterator[None]:
    """A fault in a result comes up outside the user's code. It gets the line of the `yield`, or else of the `def`."""
    try:
        yield
    except Exception as error:
        if frame := getattr(result, "gi_frame", None):
            vars(error)["pilake_place"] = frame.f_code.co_filename, frame.f_lineno
        elif code := getattr(function, "__code__", None):
            vars(error)["pilake_place"] = code.co_filename, code.co_firstlineno
        raise


def place_in_dump(dump: Path, job: Path, folder: Path) -> str:
    """The user's line in a stack that `faulthandler` wrote. That has the innermost call first, and escapes accents."""
    places = []
    with suppress(OSError):
        for name, line in re.findall(r'File "(.*)", line (\d+)', dump.read_text(errors="replace")):
            plain = re.sub(r"\\x(\w\w)|\\u(\w{4})", lambda code: chr(int(code[1] or code[2], 16)), name)
            places.append((plain, int(line)))
    return _place(places[::-1], job, folder)


def _place(places: list[tuple[str, Any]], job: Path, folder: Path) -> str:
    own = [(Path(name), line) for name, line in places if Path(name).is_relative_to(folder)]
    path, line = own[-1] if own else (job, None)
    return f"{folder.name}/{path.relative_to(folder).as_posix()}{f':{line}' if line else ''}"


def _without_values(error: BaseException, files: list[str]) -> str:
    """A missing column, name or module is still named if the user's code spells it out, since it is then no data."""
    kind, text = type(error).__name__, str(error)
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{kind}: {error.msg}"
    if type(error) is TypeError and _ABOUT_THE_CALL.match(text):
        return f"{kind}: {text}"
    name = error.args[0] if isinstance(error, KeyError) and error.args else getattr(error, "name", None)
    if isinstance(error, KeyError | NameError | AttributeError | ImportError) and isinstance(name, str) and name:
        code = "\n".join(Path(file).read_text(encoding="utf-8", errors="replace") for file in set(files))
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", code):
            return f"{kind}: {name!r}"
    return f"{kind} (the message is not shown: it may hold personal data)."


def _advice(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "It ran out of memory. Select fewer rows or columns first, or work in batches."
    if isinstance(error, ModuleNotFoundError):
        return "Install it with pip. For a cluster's workers, add it to docker/requirements.txt."
    if isinstance(error, SystemExit):
        return "End the function with `return`, or raise an exception."
    if isinstance(error, TypeError) and "'decimal.Decimal'" in str(error) and "'float'" in str(error):
        return 'A decimal column is exact, and does not mix with floats. Use Decimal("1.1"), or .astype(float).'
    return ""


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, PilakeError):
        return error.retryable
    status = getattr(getattr(error, "response", None), "status_code", None)  # As in requests and httpx.
    if type(error).__module__ == "urllib.error":
        status = getattr(error, "code", None)
    return status in _BUSY or is_network_error(error)
