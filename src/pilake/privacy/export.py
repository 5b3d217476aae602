"""All that the lake holds on one person."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.lake.catalog import Lake
from pilake.pipeline.purposes import datasets_of, purpose_of
from pilake.privacy.erasure import searching
from pilake.privacy.records import Record
from pilake.privacy.registry import Entry, Registry
from pilake.privacy.search import Finder, Traces
from pilake.runner.context import Run


def export(run: Run, person: Entry) -> dict[str, Any]:
    registry = Registry(Lake(run.workspace))
    tables: dict[str, list[dict[str, Any]]] = {}
    mentions: dict[str, dict[str, int]] = {}
    with searching(run, [person]) as (holdings, _):
        for family in holdings.families().values():
            for table in family:
                for rows, found in holdings.traces(table, family[-1]):
                    traces = found if table.name.startswith("bronze.") else _narrowed(found, rows, holdings.finder)
                    if traces.own.any():
                        tables.setdefault(table.name, []).extend(rows.filter(traces.own).to_pylist())
                    for column, flags in traces.mentions.items():  # the rest of such a row is somebody else's
                        counts = mentions.setdefault(table.name, {})
                        counts[column] = counts.get(column, 0) + int(flags.sum())
        files = {file.key: count for file in holdings.files() if (count := holdings.clean(file, write=False).found)}
    sources = {step.table for table in tables for step in datasets_of(run.plan, table)}
    uses = {
        table: purpose_of(run.plan, table)
        for table, step in run.plan.steps.items()
        if step.layer != "bronze" and sources & {source.table for source in datasets_of(run.plan, table)}
    }
    own = registry.rows.filter(pc.equal(registry.rows["subject"], person["subject"]))
    erasures = [entry for entry in registry.book["erasures"] if entry["subject"] == person["subject"]]
    Record("export", registry_version=registry.version, inputs=dict.fromkeys(tables)).save(registry.lake.store, "done")
    return {
        "consents": own.filter(own["until"].is_null()).drop_columns(["subject", "since", "until"]).to_pylist(),
        "erased_at": [datetime.fromtimestamp(entry["at"] / 1e6, UTC) for entry in erasures],
        "tables": tables,
        "mentions_in_rows_of_others": mentions,
        "records_in_files": files,
        "tables_built_from_these_datasets": uses,
    }


def _narrowed(traces: Traces, rows: pa.RecordBatch, finder: Finder) -> Traces:
    """A derived row that has the person only inside a longer value, such as a list of CPFs, is about others too."""
    own = traces.own & np.logical_or.reduce([finder.are(values) for values in rows.columns])
    mentions = dict(traces.mentions)
    for name in rows.schema.names if (shared := traces.own & ~own).any() else ():
        if (flags := shared & finder.mentions(rows[name])).any():
            mentions[name] = mentions.get(name, False) | flags
    return Traces(own, mentions)
