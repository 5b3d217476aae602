"""A mistake in a pipeline file, with where it is and what to do."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Problem:
    file: str  # relative to the workspace
    line: int
    message: str
    pipeline: str
    warning: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {'warning: ' if self.warning else ''}{self.message}"


def suggestion(wrong: str, choices: Iterable[str], otherwise: str = "") -> str:
    close = difflib.get_close_matches(wrong.lower(), list(choices), n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`?" if close else otherwise
