"""Erases a person from the whole lake.

An erasure is first written to the registry, which at once shuts the person out of gates and loads. Every later stage
can be repeated, so one that is interrupted is finished by running it again.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from graphlib import TopologicalSorter
from pathlib import Path

from pilake.errors import ConfigError, PilakeError
from pilake.lake.catalog import Lake
from pilake.lake.layout import table_folder
from pilake.lake.pruning import prune
from pilake.lake.report import Report
from pilake.lake.scratch import scratch_folder
from pilake.lake.session import Session
from pilake.lake.snapshot import Snapshot
from pilake.lake.summaries import summary_key, table_facts, update_summary
from pilake.lake.writing import TableWriter, writing
from pilake.pipeline.files import PipelineFile
from pilake.pipeline.loading import load_plan
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import datasets_of
from pilake.pipeline.steps import DerivedStep, SourceStep
from pilake.privacy.applied import Applied
from pilake.privacy.gated_build import GatedBuild
from pilake.privacy.holdings import Holdings, StoredFile
from pilake.privacy.policy import ConsentPolicy
from pilake.privacy.records import Record
from pilake.privacy.registry import Entry, Registry, revising
from pilake.privacy.search import Finder
from pilake.privacy.terms import Terms
from pilake.runner.context import Run
from pilake.runner.repeats import RunLog
from pilake.runner.stacks import with_stacks
from pilake.workspace import Workspace

BEYOND_REACH = (
    "backups and copies of the lake, and old object versions in a bucket that keeps them",
    "the sources themselves: files in the workspace, databases and services",
    "what scripts, exports and dashboards have taken out of the lake",
    "rows whose identifier is masked or missing, and pictures or PDFs, which cannot be matched with anybody",
)


@dataclass
class Findings:
    """Counts by table or file. A file's name is shown with the person blanked."""

    erased: dict[str, int] = field(default_factory=dict)
    kept: dict[str, tuple[int, str]] = field(default_factory=dict)  # with the purpose that requires it
    rebuilt: list[str] = field(default_factory=list)
    with_defaults: list[str] = field(default_factory=list)  # Those of them whose last run's parameters are not known.
    unreached: list[str] = field(default_factory=list)
    sources: set[str] = field(default_factory=set)  # the bronze steps that hold the person, or may have


@contextmanager
def searching(run: Run, people: list[Entry]) -> Iterator[tuple[Holdings, Path]]:
    lake = Lake(run.workspace)
    registry = Registry(lake)
    with scratch_folder(run.workspace) as scratch, Session(lake, scratch) as session, session.explained("The search"):
        yield Holdings(registry, run.plan, Finder(registry.key, people), session, scratch), scratch


def request_run(workspace: Workspace, **options: object) -> Run:
    """A search goes by the pipeline files, so a file that cannot be read might hide a declaration."""
    plan = load_plan(workspace)
    for file in plan.files.values():
        if (errors := plan.errors(file.name)) and (not file.document.data or _is_personal(Lake(workspace), plan, file)):
            raise ConfigError("\n".join(map(str, errors)), "\nCorrect this first, so that no table is overlooked.")
    return Run(policy=ConsentPolicy(), workspace=workspace, plan=plan, id=f"erase_{uuid.uuid4().hex[:8]}", **options)  # type: ignore[arg-type]


def survey(run: Run, person: Entry) -> Findings:
    """What an erasure would do. Nothing is changed."""
    found = Findings()
    with searching(run, [person]) as (holdings, _):
        for main, tables in holdings.families().items():
            owner, duty = run.plan.owners.get(main), holdings.duty(main)
            counts = {table.name: _rows(holdings, table, tables[-1]) for table in tables}
            for name, count in ((name, count) for name, count in counts.items() if count):
                if duty:
                    found.kept[name] = (count, duty)
                else:
                    found.erased[name] = count
            forgets = isinstance(owner, SourceStep) and tables and (tables[-1].state.void or owner.spec.keep)
            if (
                owner
                and owner.layer == "bronze"
                and (any(counts.values()) or (forgets and datasets_of(run.plan, main)))
            ):
                found.sources.add(owner.table)
            elif not owner and main.startswith("bronze.") and any(counts.values()):
                found.sources.add(main)  # It may be between a change of its pipeline file and `pilake rename`.
            elif owner and any(counts.values()):
                found.sources.update(step.table for step in datasets_of(run.plan, main))
            elif owner and tables and (applied := Applied.of(tables[-1].state)).datasets:
                found.sources.update(Terms(holdings.registry, run.plan, main).recreated_since(applied))
        for file in holdings.files():
            _clean_file(holdings, file, found, write=False)
    return found


def erase(run: Run, person: Entry) -> Findings:
    """Erase a person, and finish any erasure that was interrupted."""
    found = survey(run, person)
    _register(run.workspace, [{**person, "in": sorted(found.sources)}])
    _carry_out(run, found)
    return found


def known_erasures(workspace: Workspace) -> list[Entry]:
    """Those in the lake, if it can be read, and those made on this machine. They hold keyed hashes only."""
    journal = _journal(workspace)
    known = json.loads(journal.read_text()) if journal.exists() else []
    with suppress(PilakeError):
        known += _portable(Registry(Lake(workspace)))
    return list({(entry["key"], entry["subject"]): entry for entry in known}.values())


def reapply_erasures(workspace: Workspace, known: list[Entry]) -> int:
    """After a recovery: erase again the people whom the backup still held. Gives their number."""
    if not known:
        return 0
    registry = Registry(Lake(workspace))
    done = {(entry["subject"], entry["at"]) for entry in registry.book["erasures"] if entry["done"]}
    ours = (entry for entry in known if entry["key"] == registry.key.fingerprint and not entry["lifted"])
    due = [entry for entry in ours if (entry["subject"], entry["at"]) not in done]
    if due:
        run = request_run(workspace)
        _register(workspace, [{**e, "in": sorted({*e["in"], *survey(run, e).sources})} for e in due])
        _carry_out(run, Findings())
    return len(due)


def _register(workspace: Workspace, people: list[Entry]) -> None:
    with revising(Lake(workspace)) as registry:
        for person in people:
            entry = next((e for e in registry.current("erasures") if e["subject"] == person["subject"]), None)
            if entry is None:
                entry = {"subject": person["subject"], "at": person.get("at", registry.now), "in": []}
                registry.book["erasures"].append(entry)
            # The gate has withheld the person since the first request, so tables that have caught up stay so.
            if set(person["in"]) - set(entry["in"]) or "since" not in entry:
                entry["since"] = registry.next
            entry.update({"kind": person["kind"], "in": sorted({*entry["in"], *person["in"]}), "done": False})
        registry.save("erase")
    known = known_erasures(workspace)
    partial = _journal(workspace).with_suffix(".partial")
    partial.write_text(json.dumps(known))
    partial.replace(_journal(workspace))


def _carry_out(run: Run, found: Findings) -> None:
    lake = Lake(run.workspace)
    registry = Registry(lake)
    people = [entry for entry in registry.current("erasures") if not entry["done"]]
    record = Record("erase", run=run.id, registry_version=registry.version)
    record.save(lake.store, "started")
    failures = []
    with searching(run, people) as (holdings, scratch):
        for file in holdings.files():
            _clean_file(holdings, file, found, write=True)
        families = holdings.families()
        sources = {source for person in people for source in person["in"]}
        for main in _in_order(run.plan, [main for main in families if not holdings.duty(main)]):
            drawn = {step.table for step in datasets_of(run.plan, main)}
            with writing(lake, main, scratch) as writer:
                try:
                    _erase_family(run, holdings, writer, families[main], found, involved=bool(drawn & sources))
                except PilakeError as error:
                    failures.append(f"{main}: {error}")
        holdings.remove_staged_files()
        holdings.remove_summaries()
    record.inputs = dict.fromkeys(name for name in found.erased if "/" not in name)
    record.save(lake.store, "failed" if failures else "done")
    if failures:
        raise PilakeError(
            "\n".join(["The erasure is not finished. The person is withheld from every run already.", *failures]),
            "\nCorrect this or drop the table, then run the same command again.",
        )
    with revising(lake) as revision:
        for entry in revision.current("erasures"):
            entry["done"] |= entry in people
        revision.save("finish erasure")


def _erase_family(
    run: Run, holdings: Holdings, writer: TableWriter, tables: list[Snapshot], found: Findings, *, involved: bool
) -> None:
    lake, step = writer.lake, run.plan.owners.get(writer.table)
    names = [table.name for table in tables]
    try:
        if involved and isinstance(step, DerivedStep) and _patch_or_rebuild(run, step, writer):
            found.rebuilt.append(step.table)
            found.with_defaults += [step.table] if step.params else []
        # The main table goes last, because it is what says which of the others' rows are the person's.
        for name in names:
            holdings.scrub(writer, name)
    finally:
        every = dict.fromkeys([*names, writer.table, *(step.outputs if step else ())])
        if involved or any(holdings.in_old_files(name, writer.snapshot(name)) for name in every):
            prune(writer, timedelta(0), sides=every)
            for name in every:
                if (stored := writer.snapshot(name)) is None:  # all that an unfinished first load left
                    lake.store.delete_folder(table_folder(name))
                elif lake.store.get(summary_key(name)):
                    update_summary(lake.store, name, **table_facts(stored))
    if writer.base:
        found.unreached += holdings.leftovers(writer.base)
        if step is None and writer.state.privacy:
            found.unreached.append(f"totals or hashes in {writer.table}, which no pipeline builds any more (drop it)")


def _patch_or_rebuild(run: Run, step: DerivedStep, writer: TableWriter) -> bool:
    """Gives whether the table had to be built again. Totals and hashes do not show whose they are."""
    if GatedBuild(run, step, writer, Report(step.table, personal=True)).patch_for_erasure():
        return False
    if tick := RunLog.of(writer.base).tick:  # A table that shows one date is built for that date again.
        context = step.file.pipeline.context(datetime.fromtimestamp(tick, UTC))
        run = replace(run, context=context)
    step = run.filled(step)
    with with_stacks(run, step) as ready:
        GatedBuild(ready, step, writer, Report(step.table, personal=True), erasing=True).execute()
    return True


def _clean_file(holdings: Holdings, file: StoredFile, found: Findings, *, write: bool) -> None:
    duty = next(filter(None, (holdings.duty(dataset.main) for dataset in file.datasets)), None)
    cleaner = holdings.clean(file, write=write and not duty)
    name = cleaner.finder.blanked(file.key)
    if duty and cleaner.found:
        found.kept[name] = (cleaner.found, duty)
    elif cleaner.found:
        found.erased[name] = cleaner.found
    note = f"{name}, which could not be searched or cleaned (look at it, and remove it if need be)"
    if cleaner.stuck and not duty and note not in found.unreached:
        found.unreached.append(note)


def _rows(holdings: Holdings, table: Snapshot, main: Snapshot) -> int:
    return sum(
        int(traces.own.sum()) + sum(int(rows.sum()) for rows in traces.mentions.values())
        for _, traces in holdings.traces(table, holdings.place(table, main))
    )


def _in_order(plan: Plan, tables: list[str]) -> list[str]:
    steps = [step for step in plan.steps.values() if not plan.errors(step.pipeline)]
    order = TopologicalSorter({step.table: step.upstream for step in steps}).static_order()
    planned = [part.outputs[0] for name in order for part in plan.steps[name].parts or [plan.steps[name]]]
    return [table for table in dict.fromkeys([*planned, *tables]) if table in tables]


def _is_personal(lake: Lake, plan: Plan, file: PipelineFile) -> bool:
    """A table that inherits its purpose shows that only in its state, once a mistake has hidden its inputs."""
    text, own = str(file.document.data), [step.table for step in plan.steps.values() if step.file is file]
    if "'personal'" in text or "'purpose'" in text or any(datasets_of(plan, table) for table in own):
        return True
    tables = (lake.stored(name) for name in lake.names(("silver", "gold")) if name in own or file.may_declare(name))
    return any(table and table.state.privacy for table in tables)


def _portable(registry: Registry) -> list[Entry]:
    return [
        {
            **{name: e[name] for name in ("subject", "kind", "at", "in")},
            "key": registry.book["key"],
            "lifted": "until" in e,
        }
        for e in registry.book["erasures"]
    ]


def _journal(workspace: Workspace) -> Path:
    return workspace.local_dir / "erasures.json"
