"""Gives a table another name, with its side tables and all that refers to it.

A marker keeps the tables out of use from the first change to the last, and every stage can be repeated. The pipeline
files may have either name meanwhile.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pilake.lake import management
from pilake.lake.catalog import Lake
from pilake.lake.commits import Change
from pilake.lake.layout import WORK
from pilake.lake.locks import hold_lock
from pilake.lake.moving import move_folder, move_summaries, move_tables
from pilake.lake.recovery_marker import require_whole
from pilake.lake.rename_marker import RENAMING, Rename, unfinished_rename
from pilake.lake.scratch import scratch_folder
from pilake.lake.state import State
from pilake.lake.summaries import summary_key, table_facts, update_summary
from pilake.lake.writing import TableWriter
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import is_served
from pilake.pipeline.renaming import digests_with_names, with_names
from pilake.pipeline.steps import stored_name
from pilake.privacy import renaming as privacy
from pilake.privacy.registry import TABLE as REGISTRY
from pilake.privacy.registry import Registry, Revision
from pilake.project.rename_rules import planned_rename, require_usable_names
from pilake.serving.access import revoke_tables
from pilake.sources.airbyte.landing import LANDING
from pilake.workspace import Workspace

WriterOf = Callable[[str], TableWriter]  # It opens a table whose lock is held.


@dataclass(frozen=True, kw_only=True)
class Renamed:
    moves: dict[str, str]  # It is empty if the table had been renamed already.
    files: list[str]  # The pipeline files that still use the old name.
    registered: bool  # The privacy registry knows it as a dataset.


def rename_table(workspace: Workspace, old: str, new: str, *, dry_run: bool = False) -> Renamed:
    lake, plan = Lake(workspace), load_plan(workspace)
    require_whole(lake.store)
    require_usable_names(plan, old, new)
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(hold_lock(lake.store, "renaming"))
        begun = unfinished_rename(lake.store)
        if begun and (begun.old, begun.new) != (old, new):
            raise begun.refusal
        lake.rename = None  # This command alone may open the tables that are on the move.
        rename = begun or planned_rename(lake, plan, old, new)
        registry = Registry(lake)
        if rename and not dry_run:
            # An erasure cannot start while the registry is locked. It never holds that lock and a table's together.
            tables = [*rename.locked, *([REGISTRY] if registry.version else [])]
            locks = {table: stack.enter_context(hold_lock(lake.store, table, renaming=True)) for table in tables}
            rename = begun or planned_rename(lake, plan, old, new) or rename  # A load may have ended meanwhile.
            rename = replace(rename, locked=[table for table in tables if table != REGISTRY])
            scratch = stack.enter_context(scratch_folder(workspace))
            _Renaming(lake, plan, rename, lambda table: TableWriter(lake, table, scratch, locks[table])).carry_out()
    names = rename.names if rename else {old: new}
    users = (step for step in plan.steps.values() if names.keys() & {step.table, *map(stored_name, step.inputs)})
    return Renamed(
        moves=rename.moves if rename else {},
        files=sorted({step.file.path for step in users}),
        registered=privacy.is_registered(registry, names),
    )


class _Renaming:
    def __init__(self, lake: Lake, plan: Plan, rename: Rename, writer_of: WriterOf) -> None:
        self._lake, self._rename, self._writer_of = lake, rename, writer_of
        self._plan, self._edited = plan, rename.new in plan.steps
        self._back = {new: old for old, new in rename.names.items()}
        self._before, self._after = with_names(plan, self._back), with_names(plan, rename.names)
        self._readers = [table for table in rename.locked if table not in (*rename.names, *self._back)]

    def carry_out(self) -> None:
        lake, rename, store = self._lake, self._rename, self._lake.store
        if not is_served(self._after, rename.new):  # An earlier table of that name may have been served.
            revoke_tables(lake.workspace, {rename.new})
        lake.mark()
        rename.begin(store)
        has_rules = bool(Registry(lake).version) and rename.old.startswith("bronze.")
        if has_rules:
            privacy.register_new_names(Revision(self._writer_of(REGISTRY)), rename)
        for table in self._readers:
            self._update_reader(self._writer_of(table))
        self._move()
        if has_rules:
            privacy.retire_old_names(Revision(self._writer_of(REGISTRY)), rename)
        store.delete([RENAMING])

    def _update_reader(self, writer: TableWriter) -> None:
        if writer.base is None:
            return
        names, old = self._rename.names, writer.state
        applied = privacy.carried_over(Registry(self._lake), writer.table, old, (self._before, self._after), names)
        if baseline := applied.get("baseline"):
            applied = {**applied, "baseline": {name: self._recoded(name, then) for name, then in baseline.items()}}
        new: State = replace(
            old,
            seen=privacy.under_both_names(old.seen, names),
            logic=self._logic(writer.table, old.logic),
            privacy=applied,
        )
        if new != old:
            writer.amend(
                writer.table, Change(schema=writer.base.schema, note={"operation": self._rename.operation}), new
            )

    def _recoded(self, table: str, then: dict[str, object]) -> dict[str, object]:
        return {**then, "logic": self._logic(table, str(then["logic"]))} if "logic" in then else then

    def _logic(self, table: str, stored: str) -> str:
        """Code in which only the table's name is another has not changed."""
        code = next((step.code for step in self._plan.derived if step.table == table), None)
        if code and self._edited and stored in digests_with_names(code, self._back):
            return code.digest()
        if code and not self._edited and stored == code.digest():
            return digests_with_names(code, self._rename.names)[0]
        return stored

    def _move(self) -> None:
        lake, rename, store = self._lake, self._rename, self._lake.store
        move_tables(store, rename.moves)
        for names in rename.names.items() if rename.old.startswith("bronze.") else ():
            move_folder(store, *(f"{LANDING}/{name.partition('.')[2]}" for name in names))
        store.delete_folder(f"{WORK}/{rename.old}")
        owner = self._plan.steps.get(rename.new)
        move_summaries(store, rename.names, self._readers, owner.pipeline if owner else None)
        for writer in (self._writer_of(table) for table in rename.locked if table in self._back):
            if writer.base and management.versions(lake, writer.base, 1)[0].operation != rename.operation:
                writer.amend(writer.table, Change(schema=writer.base.schema, note={"operation": rename.operation}))
            if writer.base and store.get(summary_key(writer.table)):
                update_summary(store, writer.table, **table_facts(writer.base))
