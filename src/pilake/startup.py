"""Keeps a process's start-up short."""

import gc
import os


def start_lightly() -> None:
    """Spare a short-lived process the work that its imports would cause. Call it before them."""
    gc.set_threshold(25_000)  # imports leave no garbage, and by default they are searched for it hundreds of times
    # Arrow imports NumPy, whose idle threads otherwise spin for a tenth of a second on each core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
