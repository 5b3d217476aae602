"""`write: overwrite`: the result replaces the stored rows."""

from dataclasses import replace

from pilake.writes import append
from pilake.writes.target import Outcome, Target


def write(target: Target, rows: str) -> Outcome:
    return append.write(replace(target, fresh=True), rows)
