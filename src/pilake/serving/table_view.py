"""What a table's own page shows of its summary. A summary may be older than the pipeline files, so these decide."""

from dataclasses import dataclass, field
from typing import Any

from pilake.pipeline.names import stored_column
from pilake.serving.declared import Declared, is_private
from pilake.settings import Settings

CHANGED = "Its pipeline files have changed since its last run, or cannot be read."


@dataclass(frozen=True)
class TableView:
    description: str = ""
    columns: list[dict[str, str]] = field(default_factory=list)
    sql: str = ""
    made_by: str = ""
    private: bool = False
    no_rows: str = ""  # Why no row is shown.
    preview: dict[str, Any] = field(default_factory=dict)
    rejects: dict[str, Any] = field(default_factory=dict)


def table_view(
    step: str, facts: dict[str, Any], rejects: dict[str, Any], blocks: Declared | None, settings: Settings
) -> TableView:
    details = facts.get("details") or {}
    shown = [dict(summary.get("preview") or {}) for summary in (facts, rejects)]
    private = is_private(blocks, step, [name for part in (details, *shown) for name in part.get("lineage", [])])
    no_rows = details.get("no_rows", "")
    if details and not no_rows:
        if private or not (blocks and blocks[step].previewed):
            no_rows = CHANGED
        elif not settings.previews:
            no_rows = "PILAKE_PREVIEWS is off."
    if private and not details.get("private"):  # All of it was written as for a table that anybody may see.
        details, shown = {**details, "sql": ""}, [{}, {}]
    for preview in shown if no_rows else ():
        preview.pop("rows", None)
    texts = details.get("column_descriptions", {})
    texts = {**{stored_column(name): text for name, text in texts.items()}, **texts}
    return TableView(
        description=details.get("description", ""),
        columns=[
            {**column, "description": texts.get(column.get("original")) or texts.get(column["name"], "")}
            for column in facts.get("columns", [])
        ],
        sql=details.get("sql", ""),
        made_by=details.get("made_by", ""),
        private=private,
        no_rows=no_rows,
        preview=shown[0],
        rejects=shown[1],
    )
