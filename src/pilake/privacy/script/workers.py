"""A forked worker inherits the guard. It reports what it counted or refused to the script's main process."""

import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any


class WorkerReports:
    """A temporary file that every worker appends to, with one line of JSON for each report."""

    def __init__(self) -> None:
        self._main_pid, self._offset = os.getpid(), 0
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    @property
    def in_worker(self) -> bool:
        return os.getpid() != self._main_pid

    def send(self, **report: Any) -> None:
        self._file.write(json.dumps(report).encode() + b"\n")

    def receive(self) -> Iterator[dict[str, Any]]:
        """The reports that have been written in full since the last call."""
        file = self._file.fileno()
        lines = os.pread(file, os.fstat(file).st_size - self._offset, self._offset).split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in lines)
        return map(json.loads, lines)
