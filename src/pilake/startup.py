"""Keeps a process's start-up short."""

import gc
import os
import sys


def start_lightly() -> None:
    """Spare a short-lived process the work that its imports would cause. Call it before them."""
    gc.set_threshold(25_000)  # imports leave no garbage, and by default they are searched for it hundreds of times
    # Arrow imports NumPy, whose idle threads otherwise spin for a tenth of a second on each core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def keep_pandas_out() -> None:
    """Arrow imports pandas, if it can, on its first array: half a second and 50 MiB that Pilake has no use for."""
    import pyarrow as pa

    class NoPandas:
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ImportError(name)

    sys.meta_path.insert(0, finder := NoPandas())
    try:
        pa.array([1])
    finally:
        sys.meta_path.remove(finder)
