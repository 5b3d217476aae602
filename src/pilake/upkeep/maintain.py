"""One pass of upkeep over the lake. Each table is locked in turn, so pipelines can run meanwhile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from pilake.cluster.disk import free_bytes
from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake, is_table_name
from pilake.lake.compaction import compact, small_files
from pilake.lake.disk_guard import DiskGuard, NoSpaceError
from pilake.lake.layout import LAYER_FOLDERS, UPLOADS, WORK
from pilake.lake.management import family, stem_of
from pilake.lake.multipart import abort_uploads
from pilake.lake.pruning import checkpoint, prune
from pilake.lake.recovery_marker import require_whole
from pilake.lake.scratch import scratch_folder
from pilake.lake.snapshot import Snapshot
from pilake.lake.store import BucketStore, Entry
from pilake.lake.summaries import table_facts, update_summary
from pilake.lake.traits import traits_of
from pilake.lake.trimming import trim, unnamed_blobs
from pilake.lake.writing import TableWriter, writing
from pilake.pipeline.base import BronzeSpec
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.steps import Step, stored_name
from pilake.settings import PERIOD
from pilake.units import format_size
from pilake.workspace import Workspace

SAFE_RETENTION = timedelta(days=1)  # No query or task that reads an earlier version runs for this long.
ABANDONED_AFTER = timedelta(days=1)


@dataclass
class Upkeep:
    """What was done to a table and its side tables, or in a dry run what would be."""

    table: str
    trimmed_rows: int = 0
    merged_files: int = 0
    removed_files: int = 0
    freed_bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    error: PilakeError | None = None

    def __str__(self) -> str:
        figures = (
            f"{self.trimmed_rows:,} rows trimmed, {self.merged_files:,} files merged, "
            f"{self.removed_files:,} files removed, {format_size(self.freed_bytes)} freed."
        )
        return " ".join([f"{self.table}: {self.error or figures}", *self.warnings])


def retention_of(workspace: Workspace, given: str | None = None) -> timedelta:
    try:
        return PERIOD.parse(given) if given else workspace.settings.retention
    except ValueError:
        raise ConfigError("--retention is not a duration.", "Write it with its unit, such as 12h or 30d.") from None


def maintain(
    workspace: Workspace, retention: timedelta, *, tables: Sequence[str] = (), dry_run: bool = False
) -> Iterator[Upkeep]:
    """Yields each table's figures. One that fails does not hold up the others."""
    lake = Lake(workspace, DiskGuard(workspace, "Rewriting files", free_bytes).store())
    require_whole(lake.store)
    plan = load_plan(workspace)
    named = [lake.require(table) for table in tables]
    names = [snapshot.state.parent or snapshot.name for snapshot in named] or _every_table(lake)
    mains = list(dict.fromkeys(plan.owners[name].outputs[0] if name in plan.owners else name for name in names))
    undeclared = _undeclared_sides(lake, plan, mains)
    for name in mains:
        done = Upkeep(name)
        try:
            if not _is_main(lake, plan, name):
                continue
            with scratch_folder(workspace) as scratch, writing(lake, name, scratch, traits_of(plan, name)) as writer:
                _Table(writer, plan, retention, dry_run, done, undeclared.get(name, [])).maintain()
        except PilakeError as error:
            done.error = error
        yield done
    if not tables:
        yield _abandoned_uploads(lake, dry_run)


def _every_table(lake: Lake) -> list[str]:
    """A table whose first Spark job was killed has nothing but staged files."""
    return lake.names(tuple(LAYER_FOLDERS)) + list(filter(is_table_name, lake.store.folders(WORK)))


def _undeclared_sides(lake: Lake, plan: Plan, tables: Sequence[str]) -> dict[str, list[str]]:
    """For each of these tables, the side tables that no pipeline names. The lake is searched once for them all."""
    stems, sides = tuple(map(stem_of, tables)), defaultdict(list)
    for name in lake.names(tuple(LAYER_FOLDERS)):
        if name not in plan.owners and name.startswith(stems):
            with suppress(PilakeError):  # A table that cannot be opened fails in its own turn.
                if (stored := lake.stored(name)) and stored.state.parent:
                    sides[stored.state.parent].append(name)
    return sides


def _is_main(lake: Lake, plan: Plan, table: str) -> bool:
    """A folder with no log and no pipeline is left alone: whose lock covers it cannot be known."""
    if table in plan.owners:
        return True
    stored = lake.stored(table)
    return stored is not None and stored.state.parent is None


class _Table:
    def __init__(
        self, writer: TableWriter, plan: Plan, retention: timedelta, dry_run: bool, done: Upkeep, undeclared: list[str]
    ) -> None:
        self._writer, self._plan, self._retention, self._dry_run, self._done = writer, plan, retention, dry_run, done
        self._lake = writer.lake
        self._step = plan.owners.get(writer.table)
        sides = [*(self._step.outputs if self._step else ()), *writer.state.sides, *undeclared]
        self._names = [member.name for member in family(self._lake, writer.table, sides)]

    def maintain(self) -> None:
        before = {member.name: member.version for member in self._members()}
        try:
            self._rewrite()
        except NoSpaceError as error:  # Pruning must still run, since it is what frees space.
            self._done.warnings.append(error.message)
        outputs = self._step.outputs if self._step else ()
        pruned = prune(
            self._writer, self._retention, sides=[*outputs, *self._names], search=False, dry_run=self._dry_run
        )
        self._done.removed_files += pruned.files
        self._done.freed_bytes += pruned.bytes
        leftovers = list(self._lake.store.entries(f"{WORK}/{self._writer.table}"))
        if self._step and getattr(self._step.spec, "format", None) == "raw":
            leftovers += unnamed_blobs(self._writer, datetime.now(UTC) - ABANDONED_AFTER)
        _remove(self._lake, leftovers, self._done, self._dry_run)
        for member in self._members():
            if member.version != before.get(member.name):
                checkpoint(self._lake, member, tombstones=bool(self._retention))
                if member.name in outputs:
                    update_summary(self._lake.store, member.name, **table_facts(member))

    def _members(self) -> list[Snapshot]:
        read = self._lake.snapshot if self._dry_run else self._writer.snapshot
        return list(filter(None, map(read, self._names)))

    def _rewrite(self) -> None:
        step = self._step
        if self._writer.base and step and isinstance(step.spec, BronzeSpec) and step.spec.keep is not None:
            self._done.trimmed_rows = trim(
                self._writer,
                self._members(),
                datetime.now(UTC) - step.spec.keep,
                up_to=self._last_dispensable(step, step.spec),
                dry_run=self._dry_run,
            )
        for member in self._members():
            if self._dry_run:
                self._done.merged_files += sum(map(len, small_files(self._writer, member)))
            else:
                self._done.merged_files += compact(self._writer, member.name)

    def _last_dispensable(self, step: Step, spec: BronzeSpec) -> int:
        """Never the load that an `overwrite` table shows, nor one that an incremental table has yet to read."""
        if any(self._plan.errors(name) for name in self._plan.files):
            self._done.warnings.append("Nothing was trimmed, as a pipeline file has mistakes. Run `pilake check`.")
            return 0
        main = self._writer.base
        assert main is not None
        last = main.state.floor - 1 if spec.mode == "overwrite" else main.state.load_id
        for reader in self._plan.derived:
            for source in set(map(stored_name, reader.incremental)) & set(step.outputs):
                stored = self._lake.stored(reader.outputs[0])
                mark = stored.state.seen.get(source) if stored else None
                last = min(last, mark["load"] if mark and mark["table"] == main.id else 0)
        return last


def _abandoned_uploads(lake: Lake, dry_run: bool) -> Upkeep:
    done = Upkeep("unfinished uploads")
    before = datetime.now(UTC) - ABANDONED_AFTER
    try:
        if isinstance(lake.store, BucketStore):
            done.removed_files = abort_uploads(lake.store, before, dry_run=dry_run)
        else:
            unfinished = [
                entry for entry in lake.store.entries(UPLOADS) if _is_unfinished(entry) and entry.modified < before
            ]
            _remove(lake, unfinished, done, dry_run)
    except PilakeError as error:  # Some S3 servers cannot list unfinished uploads, or do not let this key do so.
        done.warnings.append(error.message)
    return done


def _is_unfinished(entry: Entry) -> bool:
    name = entry.key.rpartition("/")[2]
    return name.startswith(".") and name.endswith(".partial")


def _remove(lake: Lake, entries: list[Entry], done: Upkeep, dry_run: bool) -> None:
    done.removed_files += len(entries)
    done.freed_bytes += sum(entry.size for entry in entries)
    if not dry_run:
        lake.store.delete([entry.key for entry in entries])
