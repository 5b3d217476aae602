"""Keeps a command on a cluster's master within the memory that its containers leave."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pilake.errors import PilakeError
from pilake.settings import Settings
from pilake.workspace import Workspace

MIB = 1 << 20
LEAST = 160 * MIB  # Every command but a large query or run fits in this.
RESERVE = 32 * MIB  # for the containers to grow into
LIBRARIES = 96 * MIB  # What Python, Arrow and DuckDB take before a query starts.
ROOMY = 2048 * MIB  # With this much, DuckDB's usual settings fit.
# These keep the master safe or mend it, and can run nowhere else. They stream, or work through Docker.
# `worker forget` is among them because it may replace the master's secrets and restart its services.
_NEVER_STOPPED = ("master", "worker", "backup", "recover")
_ELSEWHERE = (
    "Run it on a laptop or a PC: `pilake master invite --laptop` prints the `pilake connect` command for it. "
    "PILAKE_MASTER_COMMAND_MEMORY sets the limit."
)


@contextmanager
def within_master_memory() -> Iterator[None]:
    """Size DuckDB to what is left, and stop the command if it takes more. On any other machine it does nothing."""
    command = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
    if not (command and (workspace := _master_workspace())):
        yield
        return
    import psutil

    left = workspace.settings.master_command_memory or max(LEAST, psutil.virtual_memory().available - RESERVE)
    if left < ROOMY:  # DuckDB's limit leaves out its buffers for reading and for the result, so it gets only half.
        share = min(768, max(32, (left - LIBRARIES) // MIB // 2))
        defaults = {Settings.sql_memory.name: f"{share}MiB", Settings.sql_threads.name: "1"}
        os.environ.update({name: value for name, value in defaults.items() if not workspace.setting(name)})
    with suppress(OSError):  # If the board runs out all the same, the kernel ends this command and no service.
        Path("/proc/self/oom_score_adj").write_text("1000")
    done, too_much = threading.Event(), threading.Event()
    if command not in _NEVER_STOPPED:
        threading.Thread(target=_watch, args=(left, done, too_much), daemon=True).start()
    try:
        yield
    except BaseException as error:
        if too_much.is_set() or (isinstance(error, PilakeError) and error.hint.startswith("Raise PILAKE_SQL_MEMORY")):
            raise PilakeError(f"This needs more than the {left // MIB} MiB left on the master.", _ELSEWHERE) from None
        raise
    finally:
        done.set()


def _master_workspace() -> Workspace | None:
    if sys.platform == "linux":
        with suppress(PilakeError, OSError, ValueError):  # The command itself says what is wrong with the workspace.
            workspace = Workspace.find()
            return workspace if Settings.master_address.name in workspace.dotenv else None
    return None


def _watch(limit: int, done: threading.Event, too_much: threading.Event) -> None:
    """Mapped libraries do not count, since the kernel can drop them. The command unwinds as it does on SIGTERM."""
    import psutil

    own = psutil.Process()
    while not done.wait(0.25):
        with suppress(psutil.Error):
            sizes = [process.memory_info() for process in (own, *own.children(recursive=True))]
            if sum(size.rss - size.shared for size in sizes) > limit:
                too_much.set()
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                return
