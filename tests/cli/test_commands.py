import json
import os
import pty
import re
import subprocess
import sys
from decimal import Decimal

import psutil
import pytest

from pilake.cli import main
from tests.support.tools import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def pilake(project, monkeypatch, capsys):
    """Runs a command in this process, and gives its exit status, output and error output."""
    monkeypatch.chdir(project.root)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["pilake", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def shop(pilake):
    assert pilake("init", ".")[0] == 0
    status, output, _ = pilake("run", "shop")
    assert status == 0
    return output


def test_a_run_ends_with_rows_read_written_and_rejected(pilake, shop):
    assert re.search(r"table +read +written +rejected", shop)
    assert re.search(r"silver\.orders +60 +59 +1 ", shop)
    assert re.search(r"silver\.orders .* unchanged", pilake("run", "shop")[1])
    assert re.search(r"silver\.orders_rejects +1 ", pilake("tables")[1])


def test_sql_prints_only_its_result(pilake, shop):
    query = """SELECT 12345678901234567890.10 AS n, NULL AS nothing, 'a,"b"' AS t, DATE '2024-01-02' AS d, [1] AS l"""
    assert pilake("sql", query, "--format", "csv") == (
        0,
        'n,nothing,t,d,l\n12345678901234567890.10,,"a,""b""",2024-01-02,[1]\n',
        "",
    )
    assert json.loads(pilake("sql", query, "--format", "json")[1], parse_float=Decimal) == [
        {"n": Decimal("12345678901234567890.10"), "nothing": None, "t": 'a,"b"', "d": "2024-01-02", "l": [1]}
    ]
    assert json.loads(pilake("sql", "FROM gold.revenue LIMIT 0", "--format", "json")[1]) == []
    assert r"[bold]x\x1b[2J" in pilake("sql", "SELECT '[bold]x' || chr(27) || '[2J'")[1]
    assert "revenue" in pilake("sql", "DESCRIBE gold.revenue")[1]
    status, output, error = pilake("sql", "FROM gold.revenu")
    assert (status, output) == (2, "")
    assert "Did you mean `gold.revenue`?" in error


def test_history_time_travel_and_restore(pilake, shop, project):
    project.write("examples/shop/stores.csv", "id,city,region\n1,Belém,Norte\n")
    pilake("run", "shop")
    assert re.findall(r"^ *(\d) .* overwrite", pilake("history", "silver.stores")[1], re.MULTILINE) == ["1", "0"]
    count = ("sql", "SELECT count(*) AS n FROM silver.stores", "--format", "csv")
    assert (pilake(*count)[1], pilake(*count, "--at", "silver.stores@0")[1]) == ("n\n1\n", "n\n5\n")
    assert pilake("restore", "silver.stores", "--version", 0)[0] == 0
    assert pilake(*count)[1] == "n\n5\n"


@pytest.mark.parametrize("command", [("rebuild",), ("drop",), ("state", "--reset")], ids=lambda command: command[0])
def test_a_destructive_command_says_what_it_would_do_and_needs_yes(pilake, shop, project, command):
    status, output, _ = pilake(*command, "bronze.orders")
    assert (status, project.lake.require("bronze.orders").version) == (2, 0)
    assert re.search(r"would .*bronze\.orders.*\n.*--yes", output)
    assert pilake(*command, "bronze.orders", "--yes")[0] == 0
    after = project.lake.stored("bronze.orders")
    assert after is None if command == ("drop",) else after.version == 1
    assert pilake("run", "shop")[0] == 0
    assert project.rows("SELECT (SELECT count(*) FROM bronze.orders), sum(orders) FROM gold.revenue") == [(60, 59)]


def test_a_failed_table_holds_back_only_its_readers(pilake, project):
    project.pipeline(
        "p",
        """
        silver:
          bad: {sql: SELECT 0 AS n, checks: [{condition: n > 0}]}
          after: {sql: FROM silver.bad}
          apart: {sql: SELECT 1 AS n}
        """,
    )
    status, output, error = pilake("run", "p")
    assert status == 1
    assert re.search(r"silver\.bad .* failed", output)
    assert re.search(r"silver\.after .* not run", output)
    assert "check n > 0 failed" in error
    assert project.lake.names() == ["silver.apart"]


def test_wrong_usage_exits_with_2(pilake, monkeypatch, tmp_path):
    for args in (
        ("run", "absent"),
        ("history", "../x"),
        ("drop", "gold.absent", "--yes"),
        ("sql", "SELEC"),
        ("nonsense",),
    ):
        assert pilake(*args)[0] == 2, args
    monkeypatch.chdir(tmp_path)
    assert "pilake init" in pilake("check")[2]


def test_init_empty_has_no_examples_and_init_keeps_a_persons_files(pilake, project):
    pilake("init", ".", "--empty")
    assert "0 pipeline(s)" in pilake("check")[1]
    project.write("dags/pipelines/shop.yml", "mine")
    assert "were kept" in pilake("init", ".")[1]
    assert (project.root / "dags/pipelines/shop.yml").read_text() == "mine"


@pytest.mark.parametrize(
    ("args", "heavy"),
    [(["--help"], {"airflow", "pyarrow", "duckdb", "deltalake", "pyspark"}), (["check"], {"airflow", "pyspark"})],
    ids=["help", "check"],
)
def test_help_loads_no_data_library_and_check_no_airflow(project, args, heavy):
    project.cli("init", ".", check=True)
    imports = project.cli(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)[\w.]*$", imports, re.MULTILINE))
    assert "typer" in loaded
    assert loaded.isdisjoint(heavy)


def test_a_terminal_shows_progress_bars(project):
    project.cli("init", ".", check=True)
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        project.command("run", "shop"),
        cwd=project.root,
        stdout=terminal,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    try:
        while True:
            shown += os.read(screen, 4096)
    except OSError:  # the process has closed the terminal
        os.close(screen)
    assert process.wait() == 0
    assert re.search(r"bronze\.orders.*━.*60 rows", shown.decode())


def test_a_signal_ends_a_query_that_has_no_rows_to_give_yet(project):
    endless = "SELECT count(*) AS n FROM range(1000000000000) WHERE hash(range) = 9"
    project.pipeline("p", {"silver": {"slow": {"sql": endless}}})
    with subprocess.Popen(project.command("run", "p"), cwd=project.root) as run:
        try:
            wait_for(lambda: sum(psutil.Process(run.pid).cpu_times()[:2]) > 4, "the query to be under way")
            run.terminate()
            assert run.wait(60) == 143
        finally:
            run.kill()
    assert not project.lake.stored("silver.slow")
