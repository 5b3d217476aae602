"""Marks the code that may touch the dataset unfiltered: pandas' readers and writers, and the guard itself."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_thread = threading.local()


def is_trusted() -> bool:
    return getattr(_thread, "is_trusted", False)


@contextmanager
def trusted() -> Iterator[None]:
    """Within this block, files that the current thread opens are not audited, and pandas' readers are not gated."""
    before, _thread.is_trusted = is_trusted(), True
    try:
        yield
    finally:
        _thread.is_trusted = before


def trusting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        with trusted():
            return function(*args, **options)

    return call
