"""The HTML of the Lake page."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from pilake.errors import PilakeError
from pilake.lake.store import open_store
from pilake.serving.declared import unowned
from pilake.serving.lineage import Reads, all_pictures, picture_of
from pilake.serving.overview import Overview, Summaries, own_disk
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
            lake = self._summaries.overview()
            if table is None:
                return 200, self._whole(lake)
            if table not in lake.tables:
                return 404, _render("message.html", message=f"The lake has no table {table}.")
            facts = self._summaries.details(lake.tables[table])
        except (PilakeError, OSError) as error:
            return 503, _render("message.html", message=f"The lake cannot be read. {error}")
        picture = picture_of(table, _reads(lake))
        shown = lake.tables[table]
        return 200, _render(
            "table.html", lake=lake, table=shown, facts=facts, picture=picture, unowned=unowned(self.workspace, [shown])
        )

    def _whole(self, lake: Overview) -> str:
        tables = sorted(lake.tables.values(), key=lambda table: not table.error)  # what failed comes first
        layers = {layer: [table for table in tables if table.layer == layer] for layer in ("gold", "silver", "bronze")}
        return _render(
            "lake.html",
            lake=lake,
            url=self._summaries.store.url,
            tables=tables,
            layers=layers,
            unowned=unowned(self.workspace, tables),
            pictures=all_pictures(_reads(lake)),
            disk=own_disk(self.workspace, self._summaries.store),
        )


def _reads(lake: Overview) -> Reads:
    """Staging views are left out: each only repeats its table."""

    def shown(name: str) -> str:
        return name.removeprefix("staging.").replace("_", ".", 1) if name.startswith("staging.") else name

    views = {name: list(map(shown, reads)) for name, reads in lake.views.items() if not name.startswith("staging.")}
    return {name: table.inputs for name, table in lake.tables.items()} | views


def _render(template: str, **values: Any) -> str:
    return render(template, size=format_size, ago=_ago, number="{:,}".format, **values)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
