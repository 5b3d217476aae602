"""Tunes a process that Pilake owns: a command or a task."""

import gc
import os
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def start_lightly() -> None:
    """Spare a short-lived process the work that its imports would cause. Call it before them."""
    gc.set_threshold(25_000)  # imports leave no garbage, and by default they are searched for it hundreds of times
    # Arrow imports NumPy, whose idle threads otherwise spin for a tenth of a second on each core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def reuse_freed_memory() -> None:
    """Have glibc keep a batch's freed buffers for the next one, which would otherwise fault every page in again."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # Another C library may have no such settings.
            import ctypes

            tune = ctypes.CDLL(None).mallopt
            tune(_M_MMAP_THRESHOLD, 16 << 20)
            tune(_M_TRIM_THRESHOLD, 48 << 20)
