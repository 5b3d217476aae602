"""Keeps a process's start-up short."""

import sys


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
