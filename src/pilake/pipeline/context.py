"""The date and the parameters of one run, which fill a pipeline's templates."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pilake.pipeline.params import Value


@dataclass(frozen=True, kw_only=True)
class TemplateContext:
    """The names are Airflow's, and the moments are in the pipeline's time zone."""

    logical_date: datetime
    data_interval_start: datetime
    data_interval_end: datetime
    params: Mapping[str, Value] = field(default_factory=dict)
    changed: frozenset[str] = frozenset()  # The parameters that do not have their defaults.

    @property
    def ds(self) -> str:
        return self.logical_date.date().isoformat()

    @property
    def ds_nodash(self) -> str:
        return self.ds.replace("-", "")

    @property
    def ts(self) -> str:
        return self.logical_date.isoformat()

    def digest_of(self, names: Iterable[str]) -> str:
        """Tells apart the runs that give some parameters other values.

        A default counts for nothing, so that a new parameter does not make each stored date look like another's.
        """
        changed = {name: self.params[name] for name in names if name in self.changed}
        return short_digest(changed) if changed else ""

    def as_json(self) -> dict[str, Any]:
        """What a job's `run` is made from, in the job's own process."""
        moments = ("logical_date", "data_interval_start", "data_interval_end")
        return {
            **{name: getattr(self, name) for name in ("ds", "ds_nodash", "ts")},
            **{name: getattr(self, name).isoformat() for name in moments},
            "params": dict(self.params),
        }


def short_digest(value: object) -> str:
    """Stands for a run's id or its values in a table's state, which so holds none of them."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
