"""Crashes, races and lost locks."""

import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from pilake.errors import ConfigError, ConflictError, TransientError
from pilake.lake import locks, writing
from pilake.lake.commits import Change, commit
from pilake.lake.state import State
from tests.support.tools import free_port

FILES, ROWS = 6, 4000
SCHEMA = pa.schema([("id", pa.int64())])


def declare(project, mode):
    for file in range(FILES):
        lines = (f'{{"id": {file * ROWS + row}, "group": {row % 7}}}\n' for row in range(ROWS))
        project.write(f"in/{file}.jsonl", "".join(lines) + "not json\n")
    project.settings({"PILAKE_COMMIT_ROWS": ROWS})
    checks = [{"condition": "id > 0", "on_fail": "reject"}]
    project.pipeline(
        "p",
        {
            "bronze": {"t": {"source": "file", "path": "in/*.jsonl", "mode": mode}},
            "silver": {
                "t": {"sql": "FROM bronze.t", "incremental": True, "write": "append", "checks": checks},
                "h": {"sql": "FROM bronze.t", "write": "history", "key": "id"},
            },
        },
    )


def assert_one_clean_load(project):
    total = FILES * ROWS
    for table, rows in (("bronze_all.t", total), ("silver.t", total - 1), ("silver.h", total)):
        assert project.rows(f"SELECT count(*), count(DISTINCT id), sum(id) FROM {table}") == [
            (rows, rows, sum(range(total)))
        ]
    for table, rows in (("bronze.t_rejects", FILES), ("silver.t_rejects", 1)):
        assert (
            project.lake.stored(table).rows == len(project.rows(f"FROM {table}")) == rows
        )  # as other tools see it, too


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["incremental", "overwrite", "append"])
def test_a_load_killed_at_random_points_ends_with_the_rows_of_one_clean_load(any_lake, mode):
    """Each kill comes a random moment after the run has stored a random number of objects."""
    declare(any_lake, mode)
    chance, store, killed = random.Random(mode), any_lake.lake.store, 0

    def objects():
        return {entry.key for entry in store.entries() if not entry.key.startswith("_")}

    for _ in range(4):
        before, wanted = objects(), chance.randint(1, 9)
        process = subprocess.Popen(any_lake.command("run", "p"), cwd=any_lake.root, stdout=subprocess.DEVNULL)
        while process.poll() is None and len(objects() - before) < wanted:
            time.sleep(0.02)
        time.sleep(chance.uniform(0, 0.01))
        process.kill()
        if process.wait() != -signal.SIGKILL or not (any_lake.root / ".pilake/running/p").exists():
            break
        killed += 1
    else:
        any_lake.cli("run", "p", check=True)
    assert killed
    assert_one_clean_load(any_lake)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["incremental", "overwrite"])
def test_two_runs_at_once_give_the_rows_of_one(any_lake, mode):
    declare(any_lake, mode)
    with ThreadPoolExecutor() as pool:  # as on two machines: they share only the lake
        list(pool.map(lambda name: any_lake.cli("run", "p", env={"PILAKE_LOCAL_DIR": name}, check=True), "ab"))
    assert_one_clean_load(any_lake)


def test_two_runs_that_both_believe_they_hold_the_lock_double_nothing(any_lake, monkeypatch):
    declare(any_lake, "overwrite")
    for lock in (locks._FileLock, locks._Lease):
        for method in ("acquire", "confirm", "release"):
            monkeypatch.setattr(lock, method, lambda self: True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: any_lake.run("p"), range(2)))
    total = FILES * ROWS
    assert any_lake.rows("SELECT count(*), count(DISTINCT id) FROM bronze_all.t") == [(total, total)]
    assert any_lake.rows("SELECT count(*), count(DISTINCT id) FROM silver.t") == [(total - 1, total - 1)]


def test_a_crash_between_rejects_and_rows_leaves_nothing_visible(any_lake, monkeypatch):
    declare(any_lake, "incremental")
    seen = []

    def crash_at_the_third_load(lake, table, *rest):
        seen.append(table)
        if seen.count("bronze.t") == 3:
            raise KeyboardInterrupt
        return commit(lake, table, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writing, "commit", crash_at_the_third_load)
        any_lake.run("p")
    assert any_lake.lake.stored("bronze.t_rejects").rows == 3
    assert len(any_lake.rows("FROM bronze.t_rejects")) == 2
    any_lake.run("p")
    assert_one_clean_load(any_lake)


def write(writer, number):
    files = writer.write("silver.t", SCHEMA, [pa.table({"id": [number]})])
    return Change(schema=SCHEMA, add=files, blind=True)


def test_a_writer_that_lost_its_lock_cannot_overwrite_a_commit(project, minio, tmp_path, monkeypatch):
    project.settings(minio.new_lake())
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(locks._Lease, "_renew", lambda self: None)  # the first holder's machine is asleep
    lake = project.lake
    with writing.writing(lake, "silver.t", tmp_path) as writer:
        writer.commit(write(writer, 1), State())
    with writing.writing(lake, "silver.t", tmp_path) as sleeper:
        late = write(sleeper, 3)
        late.overwrite = True
        with writing.writing(lake, "silver.t", tmp_path) as writer:
            writer.commit(write(writer, 2), State())
        with pytest.raises(ConflictError, match="lost the lock"):
            sleeper.commit(late, State())
        with pytest.raises(ConflictError, match=r"changed silver\.t first"):  # even past the lock's own check
            commit(lake, "silver.t", sleeper.base, late, State())
    assert project.rows("FROM silver.t ORDER BY id") == [(1,), (2,)]


def test_a_live_holder_keeps_its_lease(project, minio, monkeypatch):
    project.settings(minio.new_lake())
    monkeypatch.setattr(locks, "LEASE_SECONDS", 4)
    monkeypatch.setattr(locks, "WAIT_SECONDS", 5)
    with locks.hold_lock(project.lake.store, "silver.t") as confirm:
        with pytest.raises(TransientError, match="Another writer"), locks.hold_lock(project.lake.store, "silver.t"):
            pass
        confirm()


def test_a_commit_is_retried_after_another_tools(any_lake, tmp_path):
    lake = any_lake.lake
    with writing.writing(lake, "silver.t", tmp_path) as writer:
        writer.commit(write(writer, 1), State())
        change = write(writer, 3)
        write_deltalake(
            lake.uri("silver.t"), pa.table({"id": [2]}), mode="append", storage_options=lake.store.delta_options()
        )
        writer.commit(change, State(source={"cursor": 3}))
    assert any_lake.rows("FROM silver.t ORDER BY id") == [(1,), (2,), (3,)]
    assert lake.require("silver.t").state.source == {"cursor": 3}


def test_s3_errors_say_whether_a_retry_can_help_and_show_no_secret(project, minio):
    settings = minio.new_lake()
    for wrong, kind, cause in (
        ({"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, ConfigError, "refused access"),
        ({"PILAKE_LAKE": "s3://absent/lake"}, ConfigError, "no bucket 'absent'"),
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, TransientError, "Check that it is up"),
    ):
        project.settings({**settings, **wrong})
        with pytest.raises(kind, match=cause) as raised:
            project.lake.names()
        assert minio.password not in str(raised.value)
        assert "not-the-secret" not in str(raised.value)
