"""The master's memory: its containers' limits, and what is left for commands."""

import json
import sys

import pytest

from pilake.cluster import sizing
from tests.support.docker import run
from tests.support.tools import conda_bin

# What such boards report, in MiB.
BOARDS = {"Pi 3": 906, "1 GB": 1024, "2 GB": 1846, "4 GB": 3794, "8 GB": 7810}


@pytest.mark.parametrize("page_size", [4096, 16384])
def test_a_board_of_1_gb_keeps_768_mib_and_a_larger_one_leaves_more_than_it_does(page_size):
    totals = {name: sum(sizing.limits(mib << 20, page_size).values()) for name, mib in BOARDS.items()}
    assert totals["Pi 3"] == totals["1 GB"] == 768 < totals["2 GB"] < totals["4 GB"] == totals["8 GB"]
    assert all(BOARDS[name] - totals[name] > 400 for name in ("2 GB", "4 GB"))


def test_large_pages_get_more_memory_or_on_a_small_board_a_warning(project, monkeypatch):
    assert sizing.limits(2 << 30, 16384)["airflow"] > sizing.limits(2 << 30, 4096)["airflow"]
    monkeypatch.setattr(sizing.mmap, "PAGESIZE", 16384)
    for memory, warns in (("1g", True), ("2g", False)):
        monkeypatch.setenv("PILAKE_MASTER_MEMORY", memory)
        assert ("kernel=kernel8.img" in sizing.size_master(project.root)) == warns


@pytest.mark.server
def test_init_gives_compose_the_limits_of_the_board_that_it_runs_on_now(project, monkeypatch):
    project.cli("init", ".", "--empty", check=True)
    project.write(".pilake/master.env", "")
    compose = [conda_bin("docker-compose") / "docker-compose", "--file=docker-compose.master.yml", "config"]
    for memory, total in (("4g", 1696), ("1g", 768)):
        monkeypatch.setenv("PILAKE_MASTER_MEMORY", memory)
        assert f"{total:,} MiB" in project.cli("master", "init", "--address", "pi.example", check=True).stdout
        services = json.loads(run([*compose, "--format=json"], cwd=project.root).stdout)["services"].values()
        assert sum(int(service["mem_limit"]) for service in services) == total << 20
        assert all(service["mem_limit"] == service["memswap_limit"] for service in services)


@pytest.fixture
def small_master(project):
    project.settings({"PILAKE_MASTER_ADDRESS": "pi.example", "PILAKE_MASTER_COMMAND_MEMORY": "200m"})
    return project


@pytest.mark.long
def test_a_large_query_on_the_master_spills_and_keeps_within_what_is_left(small_master):
    query = "SELECT count(*) AS n FROM (SELECT md5(range::VARCHAR), count(*) FROM range(3000000) GROUP BY 1)"
    assert json.loads(small_master.cli("sql", query, "--format", "json", check=True).stdout) == [{"n": 3_000_000}]


@pytest.mark.parametrize("own", [{}, {"PILAKE_SQL_MEMORY": "4GiB"}], ids=["refused by DuckDB", "stopped"])
def test_a_query_that_cannot_fit_on_the_master_says_to_run_it_elsewhere(small_master, own):
    small_master.settings(own)
    done = small_master.cli("sql", "SELECT length(string_agg(md5(range::VARCHAR))) FROM range(40000000)")
    assert (done.returncode, done.stdout) == (1, "")
    assert "200 MiB left on the master" in done.stderr and "pilake connect" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_backup_or_a_forget_is_not_stopped_for_memory_as_it_can_run_nowhere_else(small_master, monkeypatch):
    monkeypatch.setenv("PILAKE_MASTER_COMMAND_MEMORY", "1m")
    wait = "import time; from pilake import cli; cli.build_app = lambda: lambda **_: time.sleep(1); cli.main()"
    ended = {
        command: run([sys.executable, "-c", wait, command], cwd=small_master.root, check=False).returncode
        for command in ("sql", "backup", "worker")
    }
    assert ended == {"sql": 1, "backup": 0, "worker": 0}


def test_away_from_the_master_a_command_is_not_held_back(project):
    project.settings({"PILAKE_MASTER_COMMAND_MEMORY": "200m"})
    assert "768" in project.cli("sql", "SELECT current_setting('memory_limit')", check=True).stdout
