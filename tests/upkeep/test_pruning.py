import io
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pilake.errors import ConflictError, PilakeError, TransientError
from pilake.lake import catalog
from pilake.lake.commits import Change
from pilake.lake.layout import table_folder
from pilake.lake.management import restore_table, versions
from pilake.lake.pruning import prune
from pilake.lake.state import State
from pilake.lake.writing import TableWriter
from tests.upkeep.helpers import age, contents, data_files, keys, load, locked, shop

WEEK = timedelta(days=7)


def pruned(project, table, retention, **options):
    return locked(project, table, lambda writer: prune(writer, retention, **options))


def test_no_retention_leaves_nothing_of_an_earlier_version(any_lake):
    project = shop(any_lake)
    load(project, 987654321, name="only")
    gone = data_files(project, "silver.orders")
    for number in range(11):  # past a checkpoint, which has statistics and tombstones too
        load(project, number, name="only")
    before = contents(project)

    pruned(project, "silver.orders", timedelta(0))

    assert contents(project) == before
    for key in keys(project, "silver.orders"):
        content = project.lake.store.get(f"{table_folder('silver.orders')}/{key}")
        text = str(pq.read_table(io.BytesIO(content)).to_pylist() if key.endswith(".parquet") else content)
        assert "987654321" not in text
        assert gone[0] not in text
    assert len(data_files(project, "silver.orders")) == 1
    assert len(versions(project.lake, project.lake.require("silver.orders"))) == 1


def test_a_table_opens_although_its_checkpoint_is_replaced_meanwhile(project, monkeypatch):
    load(shop(project), 0)
    load(project, 1)
    pruned(project, "silver.orders", timedelta(0))
    [path] = (project.root / "lake/02_silver/orders/_delta_log").glob("*.checkpoint.parquet")
    whole, real = path.read_bytes(), catalog.DeltaTable
    path.write_bytes(whole[:-100])  # what a reader gets when it has listed a checkpoint of another size
    with pytest.raises(PilakeError, match="could not be used"):
        project.lake.stored("silver.orders")

    def overtaken(*arguments, **options):
        try:
            return real(*arguments, **options)
        finally:
            path.write_bytes(whole)

    monkeypatch.setattr(catalog, "DeltaTable", overtaken)
    assert project.lake.stored("silver.orders").rows == 6


def test_a_version_that_is_pruned_under_its_reader_is_worth_a_retry_and_a_lost_state_is_not(project):
    load(shop(project), 0)
    overtaken = project.lake.stored("bronze.orders")
    load(project, 1)
    pruned(project, "bronze.orders", timedelta(0))
    with pytest.raises(TransientError, match="was pruned while"):
        _ = overtaken.state
    project.lake.store.delete_folder("01_bronze/orders/_pilake")
    with pytest.raises(PilakeError, match="has lost its state file"):
        _ = project.lake.stored("bronze.orders").state


def test_tables_and_their_progress_outlive_their_log(any_lake):
    project = shop(any_lake)
    for number in range(3):
        load(project, number)
    before = contents(project)
    pruned(project, "bronze.orders", timedelta(0))
    assert contents(project) == before
    assert sum(key.startswith("_pilake/") for key in keys(project, "bronze.orders_rejects")) == 1
    assert load(project, 3)["bronze.orders"].written == 3
    assert project.rows("SELECT count(*), max(_load_id) FROM bronze.orders") == [(12, 4)]
    assert project.rows("SELECT count(*) FROM bronze.orders_rejects") == [(4,)]


def test_the_version_that_was_current_when_the_retention_began_is_kept(project):
    shop(project)
    for number in range(3):
        load(project, number)
    then = contents(project)
    age(project, 30)
    for number in range(3, 13):
        load(project, number)

    assert pruned(project, "silver.orders", WEEK, dry_run=True).files == 6
    assert len(data_files(project, "silver.orders")) == 13
    for table in ("bronze.orders", "silver.orders"):
        pruned(project, table, WEEK)

    assert len(data_files(project, "silver.orders")) == 11
    assert pruned(project, "silver.orders", WEEK).files == 0
    with pytest.raises(PilakeError, match="removed by upkeep"):
        restore_table(project.lake, "silver.orders", 1)
    for table in ("bronze.orders", "silver.orders"):
        restore_table(project.lake, table, 2)
    assert contents(project) == then


def test_a_side_table_keeps_the_version_that_its_parent_names(project):
    shop(project)
    load(project, 0)
    before = contents(project)

    def die_before_the_main_commit(writer):
        side = writer.snapshot("bronze.orders_rejects")
        change = Change(schema=side.schema, overwrite=True)
        writer.amend(side.name, change, State(load_id=2, parent=writer.table))

    locked(project, "bronze.orders", die_before_the_main_commit)
    age(project, 30)
    pruned(project, "bronze.orders", WEEK)
    assert contents(project) == before


def test_files_of_a_killed_load_go_and_its_writer_can_no_longer_commit_them(any_lake, tmp_path):
    project = shop(any_lake)
    load(project, 0)
    before = contents(project)
    asleep = TableWriter(project.lake, "silver.orders", tmp_path, confirm=lambda: None)
    schema = asleep.base.schema
    files = asleep.write("silver.orders", schema, [pa.table({"id": [7], "total": [7]})])
    project.lake.store.put(f"{table_folder('silver.orders')}/part-00000-of-another-tool.parquet", b"on its way")

    assert pruned(project, "silver.orders", WEEK).files == 1

    assert files[0].path not in keys(project, "silver.orders")
    with pytest.raises(ConflictError):
        asleep.commit(Change(schema=schema, add=files, blind=True), asleep.state)
    assert contents(project) == before
