"""What an export leaves in the lake about its last run, beside the summaries of tables."""

import json
from typing import Any

from pilake.lake.store import Store
from pilake.lake.summaries import read_summary, summary_key


def export_summary(store: Store, export: str) -> dict[str, Any]:
    return read_summary(store, f"exports/{export}")


def update_export_summary(store: Store, export: str, fields: dict[str, Any]) -> None:
    store.put(summary_key(f"exports/{export}"), json.dumps(export_summary(store, export) | fields).encode())
