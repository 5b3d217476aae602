"""Parsing on every core, with results in the order of their batches.

The workers are plain subprocesses, because `multiprocessing` refuses to start any from a Celery task. Each reads the
names of batch files from its standard input, and so ends when its parent does, however that happens.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from pilake.errors import TransientError
from pilake.sources.nfe.feed import Document
from pilake.sources.nfe.parser import Parsed, Parser

Note = TypeVar("Note")
QUEUED = 3  # batches for each worker, so that none idles while the parent writes a row group
MOST_WORKERS = 8  # by default; one parent cannot feed more
_PROGRAM = "from pilake.sources.nfe.workers import serve; serve()"
# One thread each. And glibc keeps a batch's freed arrays for the next, which would otherwise fault every page in again.
_TUNING = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_WORKERS)


def parse_all(
    parser: Parser, batches: Iterable[tuple[list[Document], Note]], workers: int, scratch: Path
) -> Generator[tuple[Parsed, Note], None, None]:
    batches = iter(batches)
    first = list(islice(batches, 3))
    if len(first) < 3:  # a small load is over before a worker would have started
        yield from ((parser.parse(documents), note) for documents, note in chain(first, batches))
        return
    _store(scratch / "parser", parser)
    pool: list[_Worker] = []
    waiting: deque[tuple[_Worker, Path, Note]] = deque()
    try:
        for number, (documents, note) in enumerate(chain(first, batches)):
            if len(pool) < workers:
                pool.append(_Worker(scratch))
            worker, path = pool[number % workers], scratch / f"batch-{number}"
            worker.give(path, documents)
            waiting.append((worker, path, note))
            if len(waiting) >= QUEUED * workers:
                worker, path, note = waiting.popleft()
                yield worker.result(path), note
        yield from ((worker.result(path), note) for worker, path, note in waiting)
    finally:
        for worker in pool:
            worker.end()


class _Worker:
    """Batches travel in files: a pipe holds too little, and would keep each side waiting for the other."""

    def __init__(self, scratch: Path) -> None:
        pipe = subprocess.PIPE
        command = [sys.executable, "-P", "-c", _PROGRAM, str(scratch)]
        # In a process group of its own, Ctrl-C reaches only the parent, which ends it.
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, env=os.environ | _TUNING, process_group=0
        )

    def give(self, path: Path, documents: list[Document]) -> None:
        assert self._process.stdin
        _store(path, documents)
        with suppress(BrokenPipeError):  # `result` reports it
            self._process.stdin.write(f"{path.name}\n".encode())

    def result(self, path: Path) -> Parsed:
        assert self._process.stdout
        if not self._process.stdout.read(1):
            raise TransientError(
                f"A process that parses invoices ended with status {self._process.wait()}.",
                "If memory ran out, lower `workers`. The load goes on from its last commit.",
            )
        parsed: Parsed = pickle.loads(path.read_bytes())
        path.unlink()
        return parsed

    def end(self) -> None:
        with self._process:
            self._process.kill()


def serve() -> None:
    scratch = Path(sys.argv[1])
    with suppress(BrokenPipeError, FileNotFoundError):  # the parent is gone, and its scratch folder may be too
        parser = pickle.loads((scratch / "parser").read_bytes())
        for name in sys.stdin:
            path = scratch / name.strip()
            documents = pickle.loads(path.read_bytes())
            path.unlink()  # writing over a file makes some file systems flush it to disk
            _store(path, parser.parse(documents))
            os.write(1, b".")


def _store(path: Path, value: object) -> None:
    path.write_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
