"""What a job's process prints, on its way to the log. Secrets are taken out, and personal data never gets there."""

import re
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from pilake.errors import PilakeError, TransientError
from pilake.lake.report import log
from pilake.redaction import secrets_of, without_secrets
from pilake.workspace import Workspace

LONGEST_ERROR = 3000
_MARK = "\x1e"  # It starts each line of the job's own `print`, which shares a pipe with the engine's log.


class JobOutput:
    """The worker's end. The job's `print` goes to standard output, and all other lines to Pilake's log."""

    def __init__(self, workspace: Workspace, table: str, *, personal: bool, secrets: Iterable[str] = ()) -> None:
        self._workspace, self._table, self._personal = workspace, table, personal
        self._given = set(secrets)
        self._secrets: set[str] = set()
        self._connections = -1
        self._withheld: deque[str] = deque(maxlen=200)
        self._printed = 0

    def line(self, text: str) -> None:
        logged, mark, printed = text.rstrip("\r\n").partition(_MARK)
        if self._personal:
            self._printed += bool(mark)
            self._withheld.append(logged)
            return
        if logged:
            log.info("%s", self.redacted(logged))
        if mark:
            print(f"{self._table}: {self.redacted(printed)}", flush=True)

    def end(self, *, started: bool) -> None:
        """If the job's code never `started`, what was withheld holds no data, and says why the engine failed."""
        if not started:
            for line in self._withheld:
                log.info("%s", self.redacted(line))
        if self._printed:
            print(f"{self._table}: {self._printed:,} printed line(s) are not shown, as they may hold personal data.")

    def failure(self, verdict: Mapping[str, Any]) -> PilakeError:
        """The error to raise for the verdict of a job that has failed."""
        kind = TransientError if verdict["transient"] else PilakeError
        return kind(f"The job of {self._table} failed. {self.redacted(verdict['error'])[:LONGEST_ERROR]}")

    def redacted(self, text: str) -> str:
        if self._connections != len(self._workspace.looked_up):  # The job may ask for a connection at any time.
            self._connections = len(self._workspace.looked_up)
            whole = secrets_of(self._workspace) | self._given
            self._secrets = whole | {line.strip() for secret in whole for line in secret.splitlines()}
        return without_secrets(text, self._secrets)


@contextmanager
def marked_prints() -> Iterator[None]:
    """The job's end: mark what is written to standard output within the block."""
    stream: Any = _MarkedLines(sys.stdout)
    try:
        with redirect_stdout(stream):
            yield
    finally:
        if stream.unfinished:
            stream.write("\n")


class _MarkedLines:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._mutex = threading.RLock()
        self.unfinished = ""

    def write(self, text: str) -> int:
        with self._mutex:
            *lines, self.unfinished = re.split(r"\r\n|[\r\n]", self.unfinished + text)
            self._stream.write("".join(f"{_MARK}{line}\n" for line in lines))
            self._stream.flush()
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
