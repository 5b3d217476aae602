"""Several streams from one run of a connector."""

import itertools
import random
import subprocess
import sys
import time
from datetime import timedelta

import pytest

import pilake
from pilake.errors import ConfigError, TransientError
from pilake.lake.writing import TableWriter
from pilake.project.renaming import rename_table
from pilake.project.tables import drop_table, reset_progress, restore_version
from pilake.runner import parts
from pilake.sources.airbyte import direct
from pilake.upkeep.maintain import maintain
from tests.privacy.people import register

KINDS = ["STREAM", "GLOBAL", "LEGACY"]
BOTH = ["users", "orders"]
JOINED = "FROM bronze.crm_users JOIN bronze.crm_orders USING (id)"

# Runs the pipeline, and is killed just before its Nth commit.
KILLED = """
import itertools, os, signal, sys, pilake
from pilake.lake.writing import TableWriter
from pilake.sources.airbyte import direct
direct.BATCH_BYTES, commits, commit = 150, itertools.count(1), TableWriter._commit
def dying(*arguments):
    if next(commits) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    return commit(*arguments)
TableWriter._commit = dying
pilake.open().run("p")
"""


class Crash(BaseException):
    pass


def crashes(crm, monkeypatch, at, **options):
    """Run until just before a commit. Gives whether the run got that far."""
    commits, commit = itertools.count(1), TableWriter._commit

    def dying(*arguments):
        if next(commits) == at:
            raise Crash
        return commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(TableWriter, "_commit", dying)
        try:
            crm.run(**options)
        except Crash:
            return True
    return False


@pytest.fixture
def small_commits(crm, monkeypatch):
    monkeypatch.setattr(direct, "BATCH_BYTES", 150)
    crm.project.settings({"PILAKE_COMMIT_ROWS": 1})


def test_one_sync_fills_a_table_for_each_stream_in_its_own_mode(crm):
    streams = {"users": {"mode": "incremental", "key": "id"}, "orders": {"mode": "append"}, "Order Items": None}
    crm.declare(streams | {"unread": {"stream": "rejects"}})
    crm.add(users=[1, 2], orders=[10], **{"Order Items": [5]})
    crm.run()
    crm.add(users=[2, 3, '{"id": oops}'], orders=[11], **{"Order Items": [6]})
    report = crm.run()
    assert crm.ids("users", "orders", "order_items", "unread") == [[1, 2, 3], [10, 10, 11], [5, 6], []]
    assert (report.written, report.rejected, report.counts["rows in bronze.crm_users"]) == (6, 1, 2)
    assert crm.project.rows("SELECT count(*) FROM bronze.crm_users_rejects") == [(1,)]
    assert len(crm.reads()) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_streams_join_leave_and_come_back(crm, kind):
    def run(streams):
        crm.declare(streams, {"state": kind}, mode="incremental")
        return crm.run()

    crm.add(users=[1], orders=[10])
    run(["users"])
    crm.add(users=[2], orders=[11])
    assert run(BOTH).written == (4 if kind == "LEGACY" else 3)
    assert not run(BOTH).changed
    crm.add(users=[3], orders=[12])
    run(["orders"])
    assert crm.ids(*BOTH) == [[1, 2], [10, 11, 12]]
    crm.add(users=[4], orders=[13])
    assert run(BOTH).written == {"STREAM": 3, "GLOBAL": 5, "LEGACY": 8}[kind]
    assert crm.ids(*BOTH) == [[1, 2, 3, 4], [10, 11, 12, 13]]


@pytest.mark.parametrize("kind", ["STREAM", "GLOBAL"])
@pytest.mark.parametrize("way", ["restore", "reset", "drop", "rebuild"])
def test_one_stream_goes_back_and_the_others_do_not(crm, kind, way):
    crm.declare(BOTH, {"state": kind}, mode="incremental")
    for number in (1, 2):
        crm.add(users=[number], orders=[number + 10])
        crm.run()
    workspace, before = crm.project.workspace, crm.project.lake.stored("bronze.crm_orders").state.last_id
    if way == "restore":
        restore_version(workspace, "bronze.crm_users", 0)
    elif way != "rebuild":
        (reset_progress if way == "reset" else drop_table)(workspace, "bronze.crm_users")
    crm.run(only=["bronze.crm_users"], rebuild=way == "rebuild")
    assert crm.ids(*BOTH) == [[1, 2], [11, 12]]
    assert crm.project.lake.stored("bronze.crm_orders").state.last_id == before


def test_a_stream_that_becomes_incremental_is_not_doubled(crm):
    crm.add(users=[1, 2])
    for mode in ("overwrite", "incremental", "incremental"):
        crm.declare(["users"], mode=mode)
        crm.run()
        assert crm.ids("users") == [1, 2]


def test_a_table_of_one_stream_goes_on_as_one_of_several(crm):
    crm.add(users=[1], orders=[10])
    crm.declare(["users"], mode="incremental")
    source = crm.project.root.joinpath("dags/pipelines/p.yml")
    source.write_text(source.read_text().replace("crm:", "crm_users:").replace("streams:\n    - ", "stream: "))
    crm.project.run("p")
    crm.declare(BOTH, mode="incremental")
    assert crm.run().counts == {"rows in bronze.crm_orders": 1}


def test_each_stream_of_a_dated_source_keeps_one_load_for_each_date(crm):
    crm.declare(BOTH, {"day": "{{ ds }}"})
    for number, day in enumerate(["2026-03-01", "2026-03-02", "2026-03-01"]):
        crm.add(users=[number], orders=[number])
        crm.run(date=day)
    for stream in BOTH:
        assert crm.project.rows(f"SELECT day(_date), count(*) FROM bronze.crm_{stream} GROUP BY 1 ORDER BY 1") == [
            (1, 3),
            (2, 2),
        ]


def test_a_stream_has_its_own_newest_row_and_freshness(crm):
    crm.declare({"users": {"key": "id", "newest_by": "at"}, "orders": {"freshness": "1s"}}, mode="incremental")
    crm.add(users=[{"id": 1, "at": 2}], orders=[10])
    crm.run()
    time.sleep(1)
    crm.add(users=[{"id": 1, "at": 1}])
    [warning] = crm.run().warnings
    assert warning.startswith("bronze.crm_orders has had no new rows")
    assert crm.project.rows('SELECT "at" FROM bronze.crm_users') == [(2,)]


def test_a_stream_that_fails_keeps_what_it_had_while_the_others_are_loaded(crm):
    streams = {"users": {"mode": "append"}, "orders": {}}
    crm.add(users=[1], orders=[10, 11])
    crm.declare(streams)
    crm.run()
    crm.add(orders=[12])
    crm.declare(streams, {"fail": "orders"})
    with pytest.raises(TransientError, match="failed in `read` of orders: Forbidden"):
        crm.run(id="second")
    assert crm.ids(*BOTH) == [[1, 1], [10, 11]]
    crm.declare(streams)
    assert not crm.run(id="second").skipped
    assert crm.ids(*BOTH) == [[1, 1], [10, 11, 12]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("small_commits")
def test_crashes_between_any_two_commits_lose_and_double_nothing(crm, monkeypatch, kind):
    silver = {"seen": {"sql": "SELECT id FROM bronze.crm_orders", "incremental": True, "write": "append"}}
    crm.declare(BOTH, {"state": kind}, silver, mode="incremental")
    chance, count = random.Random(kind), 0
    for at in (1, 2, 3, 4, 2, 5):
        ids = range(count, count := count + chance.randint(2, 4))
        crm.add(users=ids, orders=ids)
        crashes(crm, monkeypatch, at, only="bronze.crm")
        crashes(crm, monkeypatch, chance.randint(1, 3), only="bronze.crm")
        crm.run()
        assert crm.ids(*BOTH) == [list(range(count))] * 2
    assert crm.project.rows("SELECT count(*), count(DISTINCT id) FROM silver.seen") == [(count, count)]


def test_a_crash_whose_earlier_version_upkeep_removed_is_mended_by_reading_anew(crm, monkeypatch):
    crm.declare(BOTH, {"state": "GLOBAL"}, mode="incremental")
    crm.add(users=[1], orders=[10])
    crm.run()
    crm.add(users=[2], orders=[11])
    assert crashes(crm, monkeypatch, 2)
    assert [done.error for done in maintain(crm.project.workspace, timedelta(0))] == [None] * 3
    assert "bronze.crm_users cannot go on" in crm.run().warnings[0]
    assert crm.ids(*BOTH) == [[1, 2], [10, 11]]


@pytest.mark.slow
@pytest.mark.usefixtures("small_commits")
def test_a_killed_process_leaves_streams_that_the_next_run_completes(crm):
    crm.declare(BOTH, {"state": "GLOBAL"}, mode="incremental")
    crm.run()
    crm.add(users=range(8), orders=range(8))
    for at in (3, 2):
        assert subprocess.run([sys.executable, "-c", KILLED, str(at)], cwd=crm.project.root).returncode == -9
    assert "that load is undone" in crm.run().warnings[0]
    assert crm.ids(*BOTH) == [list(range(8))] * 2


def test_rows_of_idle_streams_leave_memory_and_are_still_committed(crm, monkeypatch):
    monkeypatch.setattr(direct, "BATCH_BYTES", 50)
    monkeypatch.setattr(parts, "BUFFERED_BYTES", 10)
    crm.declare(BOTH, {"state": "GLOBAL"})
    crm.add(users=range(6), orders=range(6))
    crm.run()
    assert crm.ids(*BOTH) == [list(range(6))] * 2
    assert len(crm.project.lake.stored("bronze.crm_users").files) > 1


def test_upkeep_trims_each_stream_by_its_own_settings(crm):
    crm.declare({"users": {"keep": "0s"}, "orders": {}})
    for number in (1, 2):
        crm.add(users=[number], orders=[number + 10])
        crm.run()
    trimmed = {done.table: done.trimmed_rows for done in maintain(crm.project.workspace, timedelta(0))}
    assert (trimmed["bronze.crm_users"], trimmed["bronze.crm_orders"], crm.ids(*BOTH)) == (1, 0, [[1, 2], [11, 12]])


def test_a_personal_stream_is_gated_and_an_erased_person_stays_out(crm):
    project, streams = crm.project, {"users": {"personal": {"subject": "email"}}, "orders": {}}
    silver = {"people": {"sql": "SELECT email FROM bronze.crm_users"}, "sold": {"sql": "FROM bronze.crm_orders"}}
    crm.add(users=[{"id": n, "email": f"{name}@example.org"} for n, name in enumerate(["ana", "bia"])], orders=[10])
    crm.declare(streams, silver=silver)
    [mistake] = pilake.open(project.root).check()
    assert "bronze.crm_users, which holds personal data" in mistake
    silver["people"]["purpose"] = "news"
    crm.declare(streams, silver=silver)
    register(project, "purposes", ("crm_users", "news", "consent"))
    crm.run()
    logged = {name: project.lake.require(f"bronze.crm_{name}").files[0].bounds for name in streams}
    assert logged["orders"]["id"] == (10, 10) and "id" not in logged["users"]
    assert project.rows("SELECT (SELECT count(*) FROM silver.people), (SELECT count(*) FROM silver.sold)") == [(0, 1)]
    project.cli("privacy", "erase", "ana@example.org", "--yes", check=True)
    assert crm.run().counts["rows of erased people"] == 1
    assert project.rows("SELECT DISTINCT email FROM bronze_all.crm_users") == [("bia@example.org",)]


@pytest.mark.parametrize(
    ("streams", "keys", "message"),
    [
        (["user"], {}, "no stream 'user'. Did you mean 'users'"),
        ([], {}, "either `stream`"),
        (BOTH, {"stream": "users"}, "either `stream`"),
        (BOTH, {"personal": {"subject": "id"}}, "put `personal` on each stream"),
        ({"users": {"mod": "append"}}, {}, "Did you mean `mode`"),
        ([{"users": {"mode": "append"}}], {}, "no `- ` before it"),
        (["Order Items", "order_items"], {}, "would fill one table"),
        ({"users": {"newest_by": "id"}}, {}, "'users' needs `key`"),
        (["rejects"], {}, "Choose a name for it"),
        ({"a": {"stream": "users"}, "users": {}}, {}, "listed twice"),
        ([f"s{number}" for number in range(101)], {}, "at most 100"),
        (BOTH, {"silver": {"t": {"sql": "FROM bronze.crm"}}}, "That source gives bronze.crm_orders"),
        (BOTH, {"silver": {"t": {"sql": JOINED, "incremental": True, "write": "append"}}}, "would lose matches"),
    ],
)
def test_mistakes_are_named(crm, streams, keys, message):
    crm.declare(streams, **keys)
    with pytest.raises(ConfigError, match=message):
        crm.run()


def test_a_full_refresh_that_equals_the_last_stores_nothing_beside_one_that_differs(crm):
    crm.declare({"users": {"mode": "overwrite"}, "orders": {"mode": "overwrite"}})
    crm.add(users=[1, 2], orders=[1])
    crm.run()
    assert not crm.run().changed
    crm.add(orders=[2])
    assert crm.run().written == 2
    assert [crm.project.lake.require(f"bronze.crm_{name}").state.load_id for name in ("users", "orders")] == [1, 2]


def test_a_renamed_source_keeps_every_stream_and_their_shared_position(crm):
    crm.declare(BOTH, {"state": "GLOBAL"}, mode="incremental")
    crm.add(users=[1], orders=[10])
    crm.run()
    (file,) = crm.project.root.glob("dags/pipelines/*.yml")
    file.write_text(file.read_text().replace("  crm:", "  erp:"))
    rename_table(crm.project.workspace, "bronze.crm", "bronze.erp")
    crm.add(users=[2], orders=[11])
    assert crm.project.run(file.stem)["bronze.erp"].written == 2
    both = "SELECT id FROM bronze.erp_users UNION ALL SELECT id FROM bronze.erp_orders ORDER BY id"
    assert crm.project.rows(both) == [(1,), (2,), (10,), (11,)]
