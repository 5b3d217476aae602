"""The HTML of the Lake page."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from pilake.errors import PilakeError
from pilake.lake.store import open_store
from pilake.serving.declared import Declared, declared
from pilake.serving.lineage import Reads, all_pictures, picture_of
from pilake.serving.machines import worker_cards
from pilake.serving.overview import Overview, Summaries, Table, own_disk
from pilake.serving.table_view import table_view
from pilake.serving.templating import render
from pilake.units import format_size
from pilake.workspace import Workspace


class LakePage:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @cached_property
    def _summaries(self) -> Summaries:
        return Summaries(open_store(self.workspace))

    def html(self, table: str | None = None) -> tuple[int, str]:
        """The HTTP status and the page: of the whole lake, or of one table."""
        try:
            lake, blocks = self._summaries.overview(), declared(self.workspace)
            unowned = _set_apart_unowned(lake, blocks)
            if table is None:
                return 200, self._whole(lake, unowned)
            if table not in lake.tables:
                return 404, _render("message.html", message=f"The lake has no table {table}.")
            return 200, self._one(lake, lake.tables[table], blocks, unowned=table in unowned)
        except (PilakeError, OSError) as error:
            return 503, _render("message.html", message=f"The lake cannot be read. {error}")

    def _one(self, lake: Overview, table: Table, blocks: Declared | None, *, unowned: bool) -> str:
        facts, rejects = self._summaries.details(table), lake.rejects.get(table.name)
        rejected = self._summaries.details(rejects) if rejects and rejects.rows else {}
        return _render(
            "table.html",
            lake=lake,
            table=table,
            rejects=rejects,
            facts=facts,
            view=table_view(table.step, facts, rejected, blocks, self.workspace.settings),
            picture=picture_of(table.name, _reads(lake)),
            unowned=unowned,
        )

    def _whole(self, lake: Overview, unowned: set[str]) -> str:
        tables = sorted(lake.tables.values(), key=lambda table: not table.error)  # what failed comes first
        layers = {layer: [table for table in tables if table.layer == layer] for layer in ("gold", "silver", "bronze")}
        workers, no_states = worker_cards(lake.workers)
        limit = self.workspace.settings.backup_max_age
        return _render(
            "lake.html",
            lake=lake,
            url=self._summaries.store.url,
            tables=tables,
            layers=layers,
            unowned=unowned,
            pictures=all_pictures(_reads(lake)),
            disk=own_disk(self.workspace, self._summaries.store),
            workers=workers,
            no_states=no_states,
            backup_is_old=bool(limit) and not (lake.backup and datetime.now(UTC) - lake.backup <= limit),
        )


def _set_apart_unowned(lake: Overview, blocks: Declared | None) -> set[str]:
    """Gives the tables that no pipeline writes. No run will mend their failures, so those are no longer shown."""
    unowned = {table.name for table in lake.tables.values() if blocks is not None and table.step not in blocks}
    for name in unowned:
        if lake.tables[name].rows is None:
            del lake.tables[name]
        else:
            lake.tables[name] = replace(lake.tables[name], error="", due=None)
    lake.exports = [export for export in lake.exports if blocks is None or f"exports.{export.name}" in blocks]
    return unowned


def _reads(lake: Overview) -> Reads:
    """Staging views are left out: each only repeats its table."""

    def shown(name: str) -> str:
        return name.removeprefix("staging.").replace("_", ".", 1) if name.startswith("staging.") else name

    views = {name: list(map(shown, reads)) for name, reads in lake.views.items() if not name.startswith("staging.")}
    exports = {f"export.{export.name}": [shown(export.origin)] for export in lake.exports}
    return {name: table.inputs for name, table in lake.tables.items()} | views | exports


def _render(template: str, **values: Any) -> str:
    return render(template, size=format_size, ago=_ago, number="{:,}".format, **values)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
