"""All that the lake holds on one person, and nothing of anybody else."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pilake.lake.catalog import Lake
from pilake.pipeline.purposes import datasets_of, purpose_of
from pilake.privacy.erasure import searching
from pilake.privacy.records import Record
from pilake.privacy.registry import Entry, Registry
from pilake.runner.context import Run


def export(run: Run, person: Entry) -> dict[str, Any]:
    """A row is given only if it is proved to be about this person alone. Other rows that name them are counted."""
    registry = Registry(Lake(run.workspace))
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    mentions: dict[str, Counter[str]] = defaultdict(Counter)
    with searching(run, [person]) as (holdings, _):
        for family in holdings.families().values():
            for table in family:
                place = holdings.place(table, family[-1])
                for rows, traces in holdings.traces(table, place):
                    own = place.only_theirs(rows)
                    if own.any():
                        tables[table.name] += rows.filter(own).to_pylist()
                    for column, flags in place.naming(rows, traces).items():
                        if count := int(np.count_nonzero(flags & ~own)):
                            mentions[table.name][column] += count
        files = {file.key: count for file in holdings.files() if (count := holdings.clean(file, write=False).found)}
    sources = {step.table for table in (*tables, *mentions) for step in datasets_of(run.plan, table)}
    uses = {
        step.table: purpose_of(run.plan, step.table)
        for step in run.plan.derived
        if sources & {source.table for source in datasets_of(run.plan, step.table)}
    }
    consents = registry.rows.filter(pc.equal(registry.rows["subject"], person["subject"]))
    erasures = [entry for entry in registry.book["erasures"] if entry["subject"] == person["subject"]]
    Record("export", registry_version=registry.version, inputs=dict.fromkeys(tables)).save(registry.lake.store, "done")
    return {
        "consents": consents.filter(consents["until"].is_null())
        .drop_columns(["subject", "since", "until"])
        .to_pylist(),
        "erased_at": [datetime.fromtimestamp(entry["at"] / 1e6, UTC) for entry in erasures],
        "tables": dict(tables),
        "mentions_in_rows_of_others": {table: dict(counts) for table, counts in mentions.items()},
        "records_in_files": files,
        "tables_built_from_these_datasets": uses,
    }
