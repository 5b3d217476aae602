"""The task's end of a job's process: it starts it, reads what it sends, holds it to its limits and explains its end.

The process is told what to do on its standard input, so no secret is in a file or on a command line. It answers with
pickled messages on its standard output. All that the user's code prints goes to its standard error.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil

from pilake.errors import PilakeError, TransientError
from pilake.jobs.driver import HELLO
from pilake.jobs.failures import place_in_dump
from pilake.jobs.output import JobOutput
from pilake.jobs.run import offered_run
from pilake.units import format_duration, format_size, parse_size
from pilake.workspace import Workspace

_WATCH_SECONDS = 0.25
_SMALLER = "Select fewer rows or columns first, or work in batches."


@dataclass(frozen=True, kw_only=True)
class Job:
    table: str
    path: Path
    workspace: Workspace
    scratch: Path
    personal: bool  # Its messages and output are withheld.
    facts: Mapping[str, Any]  # The run's dates and parameters.
    timeout: timedelta | None
    memory: str | None
    secrets: tuple[str, ...] = ()


def launch(folder: Path) -> "subprocess.Popen[bytes]":
    """A session of its own lets the process be ended together with all that it has started."""
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, "PYTHONIOENCODING": "utf-8:backslashreplace"}
    command = [sys.executable, "-P", "-m", "pilake.jobs.driver"]
    return subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **pipes)


def messages(job: Job, caller: str, details: Mapping[str, Any]) -> Generator[tuple[str, Any], None, None]:
    """Run the job, and yield each kind of message with its content. It ends without an error only if the job did.

    `caller` names the module whose `call(module, manifest, send)` calls the user's function, and `details` are added
    to that manifest.
    """
    output = JobOutput(job.workspace, job.table, personal=job.personal, secrets=job.secrets)
    dump, started, verdict = job.scratch / "stack.txt", False, None
    with ExitStack() as stack:
        offer = stack.enter_context(offered_run(job.workspace, job.facts))
        stack.callback(lambda: output.end(started=started))
        process = stack.enter_context(_Process(job, output))
        manifest = {"job": str(job.path), "folder": str(job.workspace.python_jobs_dir), "dump": str(dump)}
        process.tell({**manifest, "caller": caller, "personal": job.personal, "run": offer, **details})
        for kind, content in process.sent():
            if kind == "started":
                started = True
            elif kind == "verdict":
                verdict = content
                break
            else:
                yield kind, content
    if verdict is None:
        raise process.why_it_stopped(place_in_dump(dump, job.path, job.workspace.python_jobs_dir))
    if verdict:
        raise output.failure(verdict)


class _Process:
    def __init__(self, job: Job, output: JobOutput) -> None:
        self._job, self._output = job, output
        self._popen: Any = launch(job.workspace.root)
        self._over = threading.Event()
        self._passed = ""  # The limit that it was stopped for.
        self._peak = 0
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._relay, self._reap, self._watch)]

    def __enter__(self) -> "_Process":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """Whatever ends the task, such as Airflow's timeout or Ctrl+C, ends the job too."""
        try:
            if not error:
                self._over.wait(2)  # It is leaving, and may have output to flush.
        finally:
            self._kill()
            for thread in self._threads:
                thread.join(5)
            for pipe in (self._popen.stdin, self._popen.stdout):
                with suppress(OSError):
                    pipe.close()

    def tell(self, manifest: Mapping[str, Any]) -> None:
        with suppress(OSError):  # It has died already, and its status says why.
            pickle.dump(manifest, self._popen.stdin)
            self._popen.stdin.flush()

    def sent(self) -> Generator[tuple[str, Any], None, None]:
        """Python may print while it starts, so the messages begin after a greeting. One that is cut short ends them."""
        if any(line.endswith(HELLO) for line in self._popen.stdout):
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    yield pickle.load(self._popen.stdout)

    def why_it_stopped(self, place: str) -> PilakeError:
        job, status = self._job, self._popen.wait()
        what = f"The job of {job.table}"
        if self._passed == "timeout" and job.timeout:
            limit = format_duration(job.timeout.total_seconds())
            return PilakeError(
                f"{what} ran past its timeout of {limit}, in {place}.", "Raise `timeout` if it needs longer."
            )
        if self._passed == "memory":
            return PilakeError(
                f"{what} took more than its `memory` of {job.memory}, in {place}.", f"{_SMALLER} Or raise `memory`."
            )
        if status == -9:
            size = f", after it had reached {format_size(self._peak)}" if self._peak else ""
            return TransientError(
                f"{what}, {place}, was killed{size}. The machine has probably run out of memory.", _SMALLER
            )
        how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"left with the status {status}"
        shown = "is not shown: it may hold personal data" if job.personal else "is in the log, or shown by --verbose"
        return PilakeError(f"{what} {how} before it had ended, in {place}.", f"Its output {shown}.")

    def _relay(self) -> None:
        with self._popen.stderr as lines:
            for line in lines:
                self._output.line(line.decode(errors="replace"))

    def _reap(self) -> None:
        self._popen.wait()
        self._over.set()

    def _watch(self) -> None:
        """Once the process has gone, what it started must go too, since that may hold the pipes open."""
        start, timeout, memory = time.monotonic(), self._job.timeout, self._job.memory
        while not (self._passed or self._over.wait(_WATCH_SECONDS)):
            self._peak = max(self._peak, self._resident())
            if timeout and time.monotonic() - start > timeout.total_seconds():
                self._passed = "timeout"
            elif memory and self._peak > parse_size(memory):
                self._passed = "memory"
        if self._passed:
            self._popen.terminate()  # It writes down the line that it is at, and dies.
            self._over.wait(2)
        self._kill()

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            root = psutil.Process(self._popen.pid)
            return [root, *root.children(recursive=True)]
        return []

    def _resident(self) -> int:
        """Finding its children means reading every process of the machine, which only a limit is worth."""
        total = 0
        with suppress(psutil.Error):
            for member in self._family() if self._job.memory else [psutil.Process(self._popen.pid)]:
                total += member.memory_info().rss
        return total

    def _kill(self) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        elif not self._over.is_set():
            for member in self._family():
                with suppress(psutil.Error):
                    member.kill()
