"""Calls a source's `extract`, in the job's own process."""

import dataclasses
import inspect
import json
import pickle
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import ModuleType
from typing import TYPE_CHECKING, Any
from uuid import UUID

from pilake.errors import ConfigError, DataError
from pilake.jobs.failures import blamed_on
from pilake.jobs.run import JobRun

if TYPE_CHECKING:
    from pilake.jobs.driver import Send

MAX_STATE_BYTES = 4 << 20
_AS_THEY_ARE = {str, int, float, bool, type(None), bytes, Decimal, date, datetime, time, timedelta, UUID}
_BASES: dict[Any, Any] = {str: str.__str__, int: int, float: float, bytes | bytearray | memoryview: bytes}


class SourceRun(JobRun):
    """A source's `run`. Its `state` is committed with the rows."""

    def __init__(self, offer: Mapping[str, Any], state: dict[str, Any] | None, send: "Send") -> None:
        super().__init__(offer)
        self._state, self._send = state, send
        self.is_yielding = False

    @property
    def state(self) -> dict[str, Any]:
        """In any other mode, a job that yields only what is new would replace the table with that."""
        if self._state is None:
            raise ConfigError("`run.state` needs mode: incremental.", "Add it to the table.")
        return self._state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        _ = self.state  # Reading it raises unless the mode is incremental.
        self._state = {} if state is None else state

    def checkpoint(self) -> None:
        """Say that `state` covers exactly the rows yielded so far, so that a later run may go on from here."""
        state = self.state
        if not self.is_yielding:  # The state would be committed ahead of the rows that the function is yet to return.
            raise ConfigError("`run.checkpoint()` needs a function that yields its rows.", "Use `yield`, or remove it.")
        try:
            text = json.dumps(state, allow_nan=False)
        except (TypeError, ValueError):
            text = "null"
        if not isinstance(stored := json.loads(text), dict) or stored != state:
            raise DataError(
                "`run.state` would not come back as it is.",
                "It holds only text, numbers, booleans, None, lists, and dicts with text keys. "
                "Keep a date as its .isoformat().",
            )
        if len(text) > MAX_STATE_BYTES:
            raise DataError(f"`run.state` is over {MAX_STATE_BYTES >> 20} MiB.", "Keep a position in it, not a list.")
        self._send("state", stored)


def call(module: ModuleType, manifest: dict[str, Any], send: "Send") -> None:
    extract = getattr(module, "extract", None)
    if not callable(extract):
        raise ConfigError("There is no function `extract`.", "Define extract(run), which yields dicts or frames.")
    incremental = manifest["state"] is not None
    run = SourceRun(manifest["run"], manifest["state"], send)
    items = extract(run=run) if "run" in inspect.signature(extract).parameters else extract()
    run.is_yielding = True
    is_one = isinstance(items, Mapping | str | bytes) or not isinstance(items, Iterable) or _is_frame(items)
    for item in [items] if is_one else items:
        with blamed_on(extract, items):
            _send(item, send)
    if incremental:
        run.checkpoint()


def _is_frame(value: object) -> bool:
    """It does not import Arrow, which a job that yields dicts never needs."""
    return hasattr(value, "__arrow_c_stream__") or type(value).__name__ == "LazyFrame"


def _send(item: Any, send: "Send") -> None:
    """A record is pickled at once, so the job may change it after the `yield`."""
    if _is_frame(item):
        from pilake.jobs.frames import batches_of, packed

        for batch in batches_of(item, {}):
            if len(set(batch.schema.names)) < batch.num_columns:
                raise DataError("extract gave a frame with two columns of one name.", "Rename one of them.")
            send("frame", packed(batch))
        return
    for record in item if type(item) is list else [item]:
        if not isinstance(record := _plain(record), dict):
            raise DataError(f"extract must yield dicts, lists of dicts or frames, and it gave {type(item).__name__}.")
        send("record", pickle.dumps(record))


def _plain(value: Any) -> Any:
    """A value in built-in types, which the task can read without the job's libraries."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is dict or isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return _plain(value._asdict()) if hasattr(value, "_asdict") else list(map(_plain, value))
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime):
        return datetime.fromisoformat(datetime.isoformat(value))
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if isinstance(value, Enum):
        return _plain(value.value)
    return _plain(_converted(value))


def _converted(value: Any) -> Any:
    kind = type(value)
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()
    if dataclasses.is_dataclass(kind):
        return dataclasses.asdict(value)
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return convert(value)
    raise DataError(f"A value of the type {kind.__name__} cannot be stored.", "Convert it to text, a number or a dict.")
