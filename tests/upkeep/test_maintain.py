import threading
from datetime import UTC, datetime, timedelta

import pytest

from pilake.lake.layout import table_folder
from pilake.lake.management import restore_table
from pilake.lake.multipart import abort_uploads
from pilake.upkeep.maintain import maintain
from tests.upkeep.helpers import age, contents, data_files, keys, load, shop

WEEK = timedelta(days=7)


def maintained(project, retention=WEEK, **options):
    results = {done.table: done for done in maintain(project.workspace, retention, **options)}
    assert [done.error for done in results.values() if done.error] == []
    return results


def test_small_files_are_merged_and_no_row_changes(any_lake):
    project = shop(any_lake)
    for number in range(5):
        load(project, number)
    project.write("data/wider.csv", "id,total,note\n900,9,a new column\n")
    project.run("shop")
    before = contents(project)

    assert maintained(project, dry_run=True)["bronze.orders"].merged_files == 11
    assert len(project.lake.require("bronze.orders").files) == 6
    maintained(project)

    assert [len(project.lake.require(table).files) for table in ("bronze.orders", "bronze.orders_rejects")] == [1, 1]
    assert contents(project) == before
    version = project.lake.require("bronze.orders").version
    assert maintained(project)["bronze.orders"].merged_files == 0
    assert project.lake.require("bronze.orders").version == version
    restore_table(project.lake, "bronze.orders", 1)
    assert project.rows("SELECT count(*) FROM bronze.orders") == [(6,)]


def test_compaction_beside_a_writer_loses_and_doubles_no_row(any_lake):
    project = any_lake
    project.pipeline(
        "shop",
        """
        bronze:
          orders: {source: file, path: data/*.csv, mode: incremental}
        silver:
          orders: {sql: "SELECT id FROM bronze.orders", incremental: true, write: append}
        """,
    )
    stop, merged = threading.Event(), []

    def keep_maintaining():
        while not stop.wait(0.05):
            merged.extend((done.merged_files, done.error) for done in maintain(project.workspace, WEEK))

    upkeep = threading.Thread(target=keep_maintaining)
    upkeep.start()
    try:
        for number in range(12):
            load(project, number)
    finally:
        stop.set()
        upkeep.join()

    assert sum(files for files, _ in merged) >= 8
    assert [error for _, error in merged if error] == []
    expected = [(number * 10 + row,) for number in range(12) for row in range(3)]
    for table in ("bronze.orders", "silver.orders"):
        assert project.rows(f"SELECT id FROM {table} ORDER BY id") == expected


def test_bronze_is_trimmed_only_where_keep_is_set(project):
    shop(project)
    for number in range(2):
        load(project, number)
    age(project, 400)
    assert maintained(project)["bronze.orders"].trimmed_rows == 0
    between = datetime.now(UTC)
    for number in range(2, 4):
        load(project, number)
    maintained(project)  # old and young loads now share a file

    shop(project, keep=f"{(datetime.now(UTC) - between).total_seconds():.3f}s")
    with pytest.MonkeyPatch.context() as patch:  # the moment must not move while upkeep starts
        frozen = datetime.now(UTC)
        patch.setattr("pilake.upkeep.maintain.datetime", type("Clock", (), {"now": lambda _: frozen}))
        assert maintained(project)["bronze.orders"].trimmed_rows == 8

    for table in ("bronze_all.orders", "bronze.orders_rejects"):
        assert project.rows(f"SELECT DISTINCT _load_id FROM {table} ORDER BY 1") == [(3,), (4,)]
    assert load(project, 4)["bronze.orders"].written == 3  # trimmed files are not loaded again


def test_keep_spares_the_load_that_an_overwrite_table_shows(project):
    shop(project, mode="overwrite", keep="0s")
    for number in range(3):
        load(project, number, name="only")
    before = contents(project)
    assert maintained(project)["bronze.orders"].trimmed_rows == 8
    assert contents(project) == before
    assert project.rows("SELECT count(*) FROM bronze_all.orders") == [(3,)]


def test_keep_spares_the_newest_row_of_each_key(project):
    shop(project, key="[id]", keep="0s")
    project.write("data/1.csv", "id,total\n1,10\n2,20\n")
    project.run("shop")
    project.write("data/2.csv", "id,total\n2,21\n")
    project.run("shop")
    assert maintained(project)["bronze.orders"].trimmed_rows == 1
    assert project.rows("SELECT id, total FROM bronze_all.orders ORDER BY id") == [(1, 10), (2, 21)]


def test_keep_spares_loads_that_an_incremental_table_has_not_read(project):
    shop(project, keep="0s")
    project.pipeline("later", "silver: {ids: {sql: SELECT id FROM bronze.orders, incremental: true, write: append}}")
    load(project, 0)
    assert maintained(project)["bronze.orders"].trimmed_rows == 0
    project.run("later")
    load(project, 1)

    text = (project.root / "dags/pipelines/later.yml").read_text()
    project.pipeline("later", text.replace("append", "apend"))
    assert "has mistakes" in maintained(project)["bronze.orders"].warnings[0]
    project.pipeline("later", text)

    assert maintained(project)["bronze.orders"].trimmed_rows == 4
    project.run("later")
    assert project.rows("SELECT count(*) FROM silver.ids") == [(6,)]


def test_a_kept_file_goes_when_no_version_names_it(project):
    project.pipeline("shop", "bronze: {photos: {source: file, path: data/photo.png, format: raw, keep: 0s}}")
    for content in (b"first", b"second"):
        project.write("data/photo.png", content)
        project.run("shop")
    age(project, 30)

    def photos():
        folder = table_folder("bronze.photos")
        names = [key for key in keys(project, "bronze.photos") if key.startswith("_files/")]
        return sorted(project.lake.store.get(f"{folder}/{name}") for name in names)

    maintained(project)
    assert photos() == [b"first", b"second"]
    age(project, 30)
    maintained(project)
    assert photos() == [b"second"]


def test_what_killed_work_left_goes_and_waiting_input_stays(project):
    shop(project)
    store = project.lake.store
    left = ["01_bronze/orders/part-0123456789abcdef-0.parquet", "_work/silver.orders/x/result/part-0.parquet"]
    left.append(f"_uploads/data/.{'0' * 32}.partial")
    waiting = ["_uploads/data/later.txt", "_airbyte/crm/users/1.jsonl", "01_bronze/unknown/notes.txt"]
    for key in left + waiting:
        store.put(key, b"bytes")
    age(project, 30)
    maintained(project)
    assert [key for key in left + waiting if store.get(key)] == waiting


def test_abandoned_multipart_uploads_are_aborted(project, minio):
    project.settings(minio.new_lake())
    store = project.lake.store
    client = store.minio()
    for key in ("lake/01_bronze/orders/part-1.parquet", "lakeside/of-somebody-else"):
        upload = client._create_multipart_upload(store.bucket, key, {})
        client._upload_part(store.bucket, key, b"a part", None, upload, 1)

    assert maintained(project)["unfinished uploads"].removed_files == 0  # they may still be under way
    assert abort_uploads(store, datetime.now(UTC) + timedelta(minutes=1)) == 1

    left = client._list_multipart_uploads(store.bucket).uploads
    assert [upload.object_name for upload in left] == ["lakeside/of-somebody-else"]


def test_the_command_needs_yes_for_a_short_retention_and_goes_on_past_a_broken_table(project):
    shop(project)
    for number in range(2):
        load(project, number)
    refused = project.cli("maintain", "--retention", "0")
    assert (refused.returncode, len(data_files(project, "silver.orders"))) == (2, 2)

    for state in (project.root / "lake/01_bronze/orders/_pilake").iterdir():
        state.unlink()
    done = project.cli("maintain", "--retention", "0", "--yes")

    assert done.returncode == 1
    assert "bronze.orders has lost its state file" in done.stderr
    assert len(data_files(project, "bronze.orders")) == 2
    assert len(data_files(project, "silver.orders")) == 1


def test_a_column_called_file_index_does_not_misdirect_trimming(project):
    project.pipeline("shop", "bronze: {orders: {source: file, path: data/*.csv, mode: incremental, key: id, keep: 0s}}")
    for number, row in enumerate(("1,1", "2,0", "1,2")):
        project.write(f"data/{number}.csv", f"id,file_index\n{row}\n")
        project.run("shop")
    assert maintained(project)["bronze.orders"].trimmed_rows == 1
    assert project.rows("SELECT id, file_index FROM bronze_all.orders ORDER BY id") == [(1, 2), (2, 0)]
