"""`pilake rename`, and the tables that no pipeline owns."""

import itertools
import shutil

import pytest

from pilake.cli.template import write_workspace
from pilake.cluster import code
from pilake.errors import ConfigError, PilakeError
from pilake.lake import commits, store
from pilake.project.checking import check_workspace
from pilake.project.renaming import rename_table
from pilake.project.tables import list_tables, list_versions, restore_version
from pilake.serving.page import LakePage
from tests.support.project import Project

POSITIVE = {"condition": "total > 0", "on_fail": "reject"}


def declare(project, source="orders", log="log"):
    bronze = {source: {"source": "file", "path": "in/*.csv", "mode": "incremental"}}
    sql = f"SELECT {source}.id, total FROM bronze.{source}"
    silver = {log: {"sql": sql, "incremental": True, "write": "append", "checks": [POSITIVE]}}
    project.pipeline("p", {"bronze": bronze, "silver": silver})


def load(project, number):
    project.write(f"in/{number}.csv", f"id,total\n{number},10\n-{number},0\n")
    return project.run("p")


def ids(project, table="silver.log"):
    return [number for (number,) in project.rows(f"SELECT id FROM {table} ORDER BY ALL")]


def rename(project, old, new):
    return rename_table(project.workspace, old, new)


def two_loads(project):
    declare(project)
    load(project, 1)
    load(project, 2)
    return project


@pytest.mark.parametrize("edited_first", [True, False])
def test_a_renamed_source_goes_on_where_it_was_and_so_does_its_reader(any_lake, edited_first):
    project = two_loads(any_lake)
    if edited_first:
        declare(project, "sales")
    assert rename(project, "bronze.orders", "bronze.sales").files == ([] if edited_first else ["dags/pipelines/p.yml"])
    declare(project, "sales")
    reports = load(project, 3)
    assert (reports["bronze.sales"].read, reports["silver.log"].read, reports["silver.log"].warnings) == (2, 2, [])
    assert ids(project) == [1, 2, 3]
    assert not [
        entry.key for entry in project.lake.store.entries() if "orders" in entry.key and "_locks" not in entry.key
    ]

    restore_version(project.workspace, "silver.log", 0)  # That version knew its input by the old name.
    project.run("p")
    assert ids(project) == [1, 2, 3]


def test_earlier_versions_and_rejects_come_along(project):
    declare(two_loads(project), log="journal")
    rename(project, "silver.log", "silver.journal")
    load(project, 3)
    assert (ids(project, "silver.journal"), ids(project, "silver.journal_rejects")) == ([1, 2, 3], [-3, -2, -1])
    operations = [version.operation for version in list_versions(project.workspace, "silver.journal")]
    assert operations == ["append", "rename silver.log to silver.journal", "append", "append"]
    restore_version(project.workspace, "silver.journal", 0)
    assert (ids(project, "silver.journal"), ids(project, "silver.journal_rejects")) == ([1], [-1])
    page = LakePage(project.workspace).html()[1]
    assert "?table=silver.journal" in page and "silver.log" not in page


def test_a_history_table_moves_to_gold_with_its_observations(project):
    def declare_in(layer):
        table = {"sql": "FROM silver.src", "write": "history", "key": "id", "as_of": "day", "deletes": "keep"}
        tables = {"bronze": {"src": {"source": "file", "path": "a.csv"}}, "silver": {"src": {"sql": "FROM bronze.src"}}}
        project.pipeline("p", {**tables, layer: {**tables.get(layer, {}), "dim": table}})

    def observe(day, city):
        project.write("a.csv", f"id,day,city\n1,2026-01-0{day},{city}\n")
        project.run("p")

    declare_in("silver")
    observe(1, "a")
    observe(5, "c")
    declare_in("gold")
    rename(project, "silver.dim", "gold.dim")
    observe(3, "b")
    assert project.rows("SELECT city, _sk FROM gold.dim ORDER BY _version") == [("a", 1), ("b", 3), ("c", 2)]


def test_a_source_with_several_tables_is_renamed_whole(project):
    write_workspace(project.root, examples=True)
    for path in project.root.glob("dags/pipelines/*.yml"):
        path.unlink()
    source = {"source": "nfe", "path": "examples/invoices/xml"}
    project.pipeline("p", {"bronze": {"nfe": source}})
    project.run("p")
    items = project.rows("SELECT count(*) FROM bronze.nfe_items")
    with pytest.raises(ConfigError, match="source"):
        rename(project, "bronze.nfe_invoices", "bronze.notes")
    project.pipeline("p", {"bronze": {"notes": source}})
    rename(project, "bronze.nfe", "bronze.notes")
    assert not project.run("p")["bronze.notes"].changed
    assert project.rows("SELECT count(*) FROM bronze.notes_items") == items != [(0,)]


class Crash(BaseException):
    pass


def crashing(patch, allowed):
    """From the given number of changes to the lake on, each one fails, as if the process were dead."""
    count = itertools.count()

    def mortal(function):
        def call(*arguments, **options):
            if next(count) >= allowed:
                raise Crash
            return function(*arguments, **options)

        return call

    for kind, name in itertools.product((store.FolderStore, store.BucketStore), ("put", "move", "delete")):
        patch.setattr(kind, name, mortal(getattr(kind, name)))
    patch.setattr(commits, "_attempt", mortal(commits._attempt))


def crash_and_finish(project, monkeypatch, allowed):
    """Gives whether the rename was cut short."""
    declare(project, "sales")
    with monkeypatch.context() as patch:
        crashing(patch, allowed)
        try:
            rename(project, "bronze.orders", "bronze.sales")
            crashed = False
        except Crash:
            crashed = True
    if crashed and project.lake.rename:
        for attempt in (lambda: project.run("p"), lambda: project.rows("FROM bronze.sales")):
            with pytest.raises(PilakeError, match=r"finish it with `pilake rename bronze.orders bronze.sales --yes`"):
                attempt()
    rename(project, "bronze.orders", "bronze.sales")
    assert load(project, 3)["silver.log"].warnings == []
    assert (ids(project), len(ids(project, "bronze.sales"))) == ([1, 2, 3], 6)
    assert not [table.name for table in list_tables(project.workspace) if table.unowned]
    return crashed


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.long)])
def test_a_rename_that_is_cut_short_anywhere_is_finished_by_repeating_it(project, tmp_path, monkeypatch, stride):
    two_loads(project)
    for allowed in itertools.count(0, stride):
        copy = Project(shutil.copytree(project.root, tmp_path / str(allowed)))
        if not crash_and_finish(copy, monkeypatch, allowed):
            break
    assert allowed > 15


def test_a_rename_on_s3_that_is_cut_short_is_finished_too(project, minio, monkeypatch):
    project.settings(minio.new_lake())
    assert crash_and_finish(two_loads(project), monkeypatch, 13)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("silver.lgo", "silver.x", "Did you mean `silver.log`"),
        ("silver.log", "x", "LAYER.NAME"),
        ("silver.log", "silver.../x", "LAYER.NAME"),
        ("silver.log_rejects", "silver.x", "Rejects follow their table"),
        ("silver.log", "silver.log", "has that name already"),
        ("bronze.orders", "silver.x", "can change their layer"),
        ("silver.log", "silver.declared", "declare both"),
        ("silver.log", "silver.left", "has a table silver.left already"),
    ],
)
def test_a_rename_that_cannot_be_right_changes_nothing(project, old, new, message):
    declare(project)
    load(project, 1)
    project.pipeline("q", {"silver": {"left": {"sql": "SELECT 1 AS id"}}})
    project.run("q")
    project.pipeline("q", {"silver": {"declared": {"sql": "SELECT 1 AS id"}}})
    with pytest.raises(ConfigError, match=message):
        rename(project, old, new)
    assert (ids(project), project.lake.rename) == ([1], None)


@pytest.mark.slow
def test_the_commands_mark_a_table_with_no_pipeline_until_it_is_renamed(project):
    declare(two_loads(project), log="journal")
    marked = [
        line.split()[0] for line in project.cli("tables").stdout.splitlines() if line.rstrip().endswith("pipeline")
    ]
    assert marked == ["silver.log", "silver.log_rejects"]
    assert "`pilake rename silver.log silver.journal --yes`" in check_workspace(project.workspace).warnings[0]
    page = LakePage(project.workspace)
    assert page.html()[1].count(">no pipeline<") == 1 and "No pipeline writes" in page.html("silver.log")[1]
    asked = project.cli("rename", "silver.log", "silver.journal")
    assert asked.returncode == 2 and "silver.log_rejects to silver.journal_rejects" in asked.stdout
    assert "Renamed silver.log" in project.cli("rename", "silver.log", "silver.journal", "--yes", check=True).stdout
    assert not rename(project, "silver.log", "silver.journal").moves
    assert "no pipeline" not in page.html()[1] and not check_workspace(project.workspace).warnings

    project.pipeline("p", "silver:\n  journal: {sql: [\nbronze:\n  orders:\n")  # A mistake disowns nothing.
    assert "no pipeline" not in page.html()[1] and not any(table.unowned for table in list_tables(project.workspace))


def test_on_a_master_the_page_goes_by_the_deployed_files(project):
    declare(two_loads(project), log="journal")
    shelf = code.Shelf(project.workspace.local_dir)
    shelf.folder.mkdir()
    shelf.add(code.pack(project.root))
    shutil.rmtree(project.root / "dags")
    assert LakePage(project.workspace).html()[1].count(">no pipeline<") == 1
