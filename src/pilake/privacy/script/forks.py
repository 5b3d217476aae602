"""A forked worker inherits the guard. This brings what it counted or refused back to the script's own process."""

import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any


class Forks:
    def __init__(self) -> None:
        self._pid, self._read = os.getpid(), 0
        self._notes = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    @property
    def is_worker(self) -> bool:
        return os.getpid() != self._pid

    def tell(self, **note: Any) -> None:
        self._notes.write(json.dumps(note).encode() + b"\n")

    def news(self) -> Iterator[dict[str, Any]]:
        file = self._notes.fileno()
        lines = os.pread(file, os.fstat(file).st_size - self._read, self._read).split(b"\n")[:-1]
        self._read += sum(len(line) + 1 for line in lines)
        return map(json.loads, lines)
