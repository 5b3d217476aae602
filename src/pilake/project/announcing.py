"""Which changes of a table the scheduler has yet to tell its followers about.

What was last announced is kept in the table's summary, and is compared with what the table shows now. So a change is
announced by the next task that succeeds, whether a task that then crashed made it, or a command such as `restore`.
"""

from dataclasses import dataclass

from pilake.lake.catalog import Lake
from pilake.lake.contents import contents, digest
from pilake.lake.selection import select
from pilake.lake.store import open_store
from pilake.lake.summaries import read_summary, update_summary
from pilake.pipeline.steps import Step
from pilake.workspace import Workspace


@dataclass(frozen=True)
class Announcement:
    table: str
    contents: str
    counts: dict[str, int]  # The table's `rows` and `version`, and the figures of the write that made that version.


def unannounced(workspace: Workspace, step: Step) -> list[Announcement]:
    lake, found = Lake(workspace), []
    for table in step.outputs:
        if (selection := select(lake, table)) is None:
            continue
        snapshot, summary = selection.snapshot, read_summary(lake.store, table)
        shown, earlier = digest([table, contents(selection)]), summary.get(_field(workspace))
        # Side tables, such as the rejects, are created with their main table. That alone is no news.
        if shown != earlier and (earlier or selection.files or not snapshot.state.parent):
            write = summary.get("write", {})
            counts = write if write.get("version") == snapshot.version else {}
            found.append(Announcement(table, shown, {**counts, "rows": snapshot.rows, "version": snapshot.version}))
    return found


def mark_announced(workspace: Workspace, announcements: list[Announcement]) -> None:
    store = open_store(workspace)
    for announcement in announcements:
        update_summary(store, announcement.table, **{_field(workspace): announcement.contents})


def _field(workspace: Workspace) -> str:
    """A laptop's own Airflow may write to a cluster's lake, and the cluster's followers do not hear it."""
    return "announced_on_cluster" if workspace.settings.worker else "announced"
