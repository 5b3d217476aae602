"""The program of a job's process. It loads the user's file, has its function called, and sends a verdict."""

import atexit
import faulthandler
import importlib
import importlib.util
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from pilake.jobs.failures import verdict_on
from pilake.jobs.output import marked_prints
from pilake.startup import start_lightly

HELLO = b"pilake job\n"
Send = Callable[[str, Any], None]  # It takes a kind of message, and its content.


def main() -> None:
    orders, replies = _take_pipes()
    manifest, mutex = pickle.load(orders), threading.Lock()

    def send(kind: str, content: Any) -> None:
        with mutex:
            pickle.dump((kind, content), replies, protocol=5)
            replies.flush()

    threading.Thread(target=_stop_with_task, args=(orders.fileno(),), daemon=True).start()
    _prepare_for_a_sudden_end(Path(manifest["dump"]))
    start_lightly()
    replies.write(HELLO)
    caller, job, own = importlib.import_module(manifest["caller"]), Path(manifest["job"]), os.getpid()
    send("started", None)
    verdict = {}
    try:
        with marked_prints():
            caller.call(_loaded(job), manifest, send)
    except BaseException as error:
        verdict = verdict_on(error, job, Path(manifest["folder"]), personal=manifest["personal"])
    if os.getpid() == own:  # A process that the job has forked must not speak for it.
        send("verdict", verdict)
        atexit._run_exitfuncs()
    sys.stderr.flush()
    os._exit(0)  # A thread that the job has left running would keep the process alive.


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the task's pipes from the user's code, whose input is then empty and whose output joins its errors."""
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # A larger pipe spares the two processes most of their waking each other.
            fcntl.fcntl(replies, fcntl.F_SETPIPE_SZ, 1 << 20)
    return orders, replies


def _stop_with_task(orders: int) -> None:
    """The pipe ends when the task does, even if the task is killed."""
    os.read(orders, 1)
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _prepare_for_a_sudden_end(dump: Path) -> None:
    """A crash or a stop leaves the stack in a file. It has the names of files and functions, and no value."""
    file = os.open(dump, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    faulthandler.enable(file)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, file, chain=True)
        os.register_at_fork(after_in_child=lambda: faulthandler.unregister(signal.SIGTERM))
    with suppress(OSError):  # When Linux runs out of memory, it is to end the job and not the worker.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _loaded(job: Path) -> ModuleType:
    """The job as a module that `pickle` can find. Its folder comes last, so that a `calendar.py` hides no library."""
    is_free = job.stem.isidentifier() and job.stem not in sys.modules and not importlib.util.find_spec(job.stem)
    module = ModuleType(job.stem if is_free else "pilake_job")
    module.__file__ = str(job)
    sys.modules[module.__name__] = module
    sys.path.append(str(job.parent))
    sys.argv = [str(job)]
    exec(compile(job.read_bytes(), str(job), "exec"), vars(module))
    return module


if __name__ == "__main__":
    main()
