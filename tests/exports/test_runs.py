"""Exports in a pipeline, from one day to the next."""

import errno
import json
from datetime import UTC, date, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

import pilake
from pilake.cli.template import write_workspace
from pilake.errors import ConfigError, DataError, TransientError
from pilake.lake.recovery_marker import RECOVERING
from pilake.pipeline.loading import load_plan
from pilake.project import privacy
from pilake.project.request import Request
from pilake.project.running import export_task
from tests.airflow.test_parsing import PARSE, in_airflow
from tests.connectors.servers import Api, serving
from tests.exports.conftest import declare
from tests.privacy.people import ANA, BIA, PERSONAL, register
from tests.support.tools import ROOT
from tests.test_docs import blocks, shell

RAW = {"path": "out/a.csv", "raw": True}
DATED = {"path": "out/{{ ds }}.csv", "raw": True}


def export(project, **options):
    return project.run("p", **options)["exports.file"]


def values(project, name="a"):
    return (project.root / f"out/{name}.csv").read_text().split()[1:]


def test_a_file_is_written_again_only_when_something_has_changed(project):
    declare(project, "SELECT 1.5 AS n", file=RAW)
    path = project.root / "out/a.csv"
    assert export(project).written == 1
    path.chmod(0o640)
    written = path.stat().st_mtime_ns
    assert export(project).skipped and path.stat().st_mtime_ns == written
    assert export(project, force=True).changed and path.stat().st_mode & 0o777 == 0o640
    path.unlink()
    assert export(project).changed and values(project) == ["1.5"]
    declare(project, "SELECT 2.5 AS n", file=RAW)
    assert export(project).changed and values(project) == ["2.5"]
    declare(project, "SELECT 2.5 AS n", file={**RAW, "decimal": ","})
    assert export(project).changed and values(project) == ["2,5"]
    for factor in (2, 4):
        declare(project, "SELECT 2.5 AS n", {"v": f"SELECT n * {factor} AS n FROM staging.gold_t"}, file=_of_view())
        assert export(project).changed and values(project) == [str(2.5 * factor)]
    assert export(project).skipped
    declare(project, "SELECT 2.5 AS n", {"v": "SELECT current_date FROM gold.t"}, file=_of_view())
    assert export(project).changed and export(project).changed


def _of_view():
    return {**RAW, "from": "business.v"}


def test_a_warning_about_its_values_stands_while_it_is_skipped(project):
    declare(project, "SELECT 1234567890123456 AS n", file={"path": "a.xlsx"})
    first, second = export(project), export(project)
    assert second.skipped and second.warnings == first.warnings != []


def test_a_task_tells_of_a_warning_once_and_follows_the_tables_that_its_run_asks_for(project):
    with serving(Api()) as hook:
        hook.answer = lambda asked: {}
        project.settings({"AIRFLOW_CONN_HOOK": f"http://127.0.0.1:{hook.port}"})
        exports = {"file": {"from": "gold.t", "path": "a.csv"}}
        gold = {"t": {"sql": "SELECT '=1' AS note"}}
        project.pipeline("p", {"notify": {"webhook": "hook"}, "gold": gold, "exports": exports})
        project.run("gold.t")
        plan = load_plan(project.workspace)
        reports = [
            export_task(project.workspace, plan, plan.exports["exports.file"], "run", Request(tables=tables))
            for tables in (["gold.t"], ["gold.t+"], None)
        ]
    assert [report.changed for report in reports] == [False, True, False]
    (notice,) = hook.asked
    assert notice.body["task"] == "exports.file" and "apostrophe" in notice.body["warnings"][0]


def test_a_lake_that_is_half_recovered_is_not_exported(project):
    declare(project, "SELECT 1 AS n", file=RAW)
    project.run("gold.t")
    project.lake.store.put(RECOVERING, b"{}")
    with pytest.raises(ConfigError, match="recovery"):
        project.run("exports.file")


def test_a_file_that_somebody_else_wrote_or_edited_is_kept(project):
    declare(project, "SELECT 1 AS n", file=RAW)
    for _ in ("before the first export", "after it"):
        theirs = project.write("out/a.csv", "my notes")
        with pytest.raises(ConfigError, match=r"does not replace out/a\.csv"):
            export(project, force=True)
        assert theirs.read_text() == "my notes"
        theirs.unlink()
        assert export(project).changed


def test_a_file_that_is_open_in_excel(project, monkeypatch):
    declare(project, "SELECT 1 AS n", file=RAW)
    export(project)
    declare(project, "SELECT 2 AS n", file=RAW)
    rename = Path.replace

    def as_on_windows(path, target):
        if Path(target).name == "a.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(TransientError, match="open in Excel"):
        patch.setattr(Path, "replace", as_on_windows)
        export(project)
    assert values(project) == ["1"]
    project.write("out/.a.csv.0123abcd.partial", "left by a killed process")
    project.write("out/~$a.csv", "")
    assert "seems to be open" in export(project).warnings[0] and values(project) == ["2"]
    assert sorted(path.name for path in (project.root / "out").iterdir()) == ["a.csv", "~$a.csv"]


def test_an_old_run_that_is_repeated_leaves_the_file_of_its_date(project):
    for day in (1, 2):
        declare(project, f"SELECT {day} AS n", file=DATED)
        assert export(project, date=f"2026-11-0{day}").warnings == []
    report = export(project, date="2026-11-01")
    assert report.skipped and "--force" in report.warnings[0] and values(project, "2026-11-01") == ["1"]
    for day, force in (("2026-11-01", True), ("2026-10-31", False)):
        assert "as they are now" in export(project, date=day, force=force).warnings[0]
        assert values(project, day) == ["2"]
    declare(project, "SELECT 3 AS n", file=DATED)
    assert export(project, date="2026-11-02").changed and values(project, "2026-11-02") == ["3"]


def test_a_table_that_is_built_for_an_old_date_corrects_that_file(project):
    for day, n in (("2026-11-01", 1), ("2026-11-02", 1), ("2026-11-01", 2)):
        declare(project, f"SELECT DATE '{{{{ ds }}}}' AS day, {n} AS n", file=DATED)
        assert export(project, date=day).warnings == []
        assert values(project, day) == [f"{day},{n}"]


def test_a_first_file_of_an_old_date_says_that_its_table_is_of_a_later_one(project):
    declare(project, "SELECT DATE '{{ ds }}' AS day")
    project.run("p", date="2026-11-05")
    declare(project, "SELECT DATE '{{ ds }}' AS day", file=DATED)
    [warning] = project.run("exports.file", date="2026-11-01")["exports.file"].warnings
    assert "as they are now" in warning and values(project, "2026-11-01") == ["2026-11-05"]


def test_a_scheduled_run_is_warned_of_later_rows_only_when_it_is_late(project, monkeypatch):
    declare(project, "SELECT 1 AS n", file=DATED)
    project.run("gold.t")
    plan, now = load_plan(project.workspace), datetime(2026, 11, 5, 12, tzinfo=UTC)
    monkeypatch.setattr("pilake.exports.export.time", SimpleNamespace(time=now.timestamp))
    for day, warnings in ((4, 1), (5, 0)):
        request = Request(date=date(2026, 11, day), catching_up=True)
        report = export_task(project.workspace, plan, plan.exports["exports.file"], f"run_{day}", request)
        assert report.changed and len(report.warnings) == warnings


def test_a_run_chooses_exports_as_it_does_tables(project):
    declare(project, "SELECT 1 AS n", file=RAW)
    project.pipeline("q", {"exports": {"other": {"from": "gold.t", "path": "out/b.csv"}}})
    assert "no gold.t yet" in project.run("q")["exports.other"].warnings[0]
    choices = {
        "gold.t": ["gold.t"],
        "gold.t+": ["gold.t", "exports.file", "exports.other"],
        "exports.file": ["exports.file"],
        "+exports.other": ["gold.t", "exports.other"],
    }
    for name, expected in choices.items():
        assert list(project.run(name)) == expected
    assert list(project.run("p", only=iter(["exports.file"]))) == ["exports.file"]
    with pytest.raises(ConfigError, match=r"Did you mean `exports\.file`"):
        project.run("exports.fiel")

    declare(project, "SELECT 'x'::INT AS n", file=RAW)
    with pytest.raises(DataError) as failure:
        project.run("p")
    assert "Not run: exports.file." in failure.value.__notes__


@pytest.mark.parametrize(
    ("keys", "mistake"),
    [
        ({"from": "gold.hidden", "path": "a.csv"}, "exports.e reads gold.hidden, which is not served"),
        ({"from": "bronze.t", "path": "a.csv"}, "rejects are never served"),
        ({"from": "gold.tt", "path": "a.csv"}, "Did you mean `gold.t`?"),
        ({"path": "a.csv"}, "exports.e needs `from`"),
        ({"from": "gold.t"}, "either `path` for a file, or `connection`"),
        ({"from": "gold.t", "path": "a.xls"}, "end in .xlsx"),
        ({"from": "gold.t", "path": "a.xlsx", "raw": True}, "only for a .csv"),
        ({"from": "gold.t", "path": "a.csv", "delimiter": ",", "decimal": ","}, "needs another delimiter"),
        ({"from": "gold.t", "path": "{{ day }}.csv"}, "{{ day }} is not a placeholder"),
        ({"from": "gold.t", "path": "{{ params.x }}.csv"}, "there is no parameter `x`"),
        ({"from": "gold.t", "connection": "c", "table": "t_{{ ds }}"}, "only `path` takes a placeholder"),
        ({"from": "gold.t", "path": "./taken.csv"}, "both write"),
        ({"from": "gold.t", "pth": "a.csv"}, "Did you mean `path`?"),
    ],
)
def test_check_names_a_mistake_with_its_line(project, keys, mistake):
    gold = {"t": {"sql": "SELECT 1"}, "hidden": {"sql": "SELECT 1", "serve": False}}
    project.pipeline("p", {"gold": gold, "exports": {"e": keys, "f": {"from": "gold.t", "path": "taken.csv"}}})
    first = pilake.open(project.root).check()[0]
    assert mistake in first and first.split(":")[1] in ("8", "9", "10")


def test_a_table_that_another_file_stops_serving_is_not_exported(project):
    project.pipeline("q", {"exports": {"file": {"from": "gold.t", **RAW}}})
    declare(project, "SELECT 1 AS n")
    project.run("p")
    for keys in ({"serve": False}, {"serve": "flase"}):
        project.pipeline("p", {"gold": {"t": {"sql": "SELECT 1 AS n", **keys}}})
        with pytest.raises(ConfigError, match="not served"):
            project.run("q")
    assert not (project.root / "out").exists()


def test_rows_that_were_made_from_personal_data_are_not_exported_when_the_code_stops_reading_it(project):
    project.write("people.csv", f"cpf,nome\n{ANA},Ana\n")
    bronze = {"people": {"source": "file", "path": "people.csv", "personal": PERSONAL}}
    register(project, "purposes", ("people", "study", "consent"))
    register(project, "consents", (ANA, "study", "*", "2020-01-01", ""))
    project.pipeline("p", {"bronze": bronze, "silver": {"t": {"sql": "FROM bronze.people", "purpose": "study"}}})
    project.run("p")
    exports = {"file": {"from": "silver.t", **RAW}}
    project.pipeline("p", {"bronze": bronze, "silver": {"t": {"sql": "SELECT 1 AS n"}}, "exports": exports})
    with pytest.raises(ConfigError, match="still holds rows that were made from personal data"):
        project.run("exports.file")
    assert not (project.root / "out").exists()
    assert export(project).changed and values(project) == ["1"]


def test_a_file_goes_only_where_somebody_will_find_it(project, tmp_path):
    share = tmp_path / "share"
    project.pipeline(
        "p",
        {
            "params": {"shop": "a"},
            "gold": {"t": {"sql": "SELECT 1"}},
            "exports": {"file": {"from": "gold.t", "path": f"{share}/{{{{ params.shop }}}}/a.csv"}},
        },
    )
    with pytest.raises(TransientError, match="finds no folder"):
        export(project)
    share.mkdir()
    with pytest.raises(ConfigError, match="would leave its folder"):
        export(project, params={"shop": ".."})
    project.settings({"PILAKE_WORKER": "pc"})
    with pytest.raises(ConfigError, match="inside the container of the worker pc"):
        export(project)
    project.settings({"PILAKE_WORKER_FOLDERS": share})
    assert export(project).changed and (share / "a/a.csv").exists()


def test_erasure_names_each_copy_until_it_is_refreshed(any_lake):
    project = any_lake
    project.write("people.csv", f"cpf,nome\n{ANA},Ana\n{BIA},Bia\n")
    pipeline = {
        "bronze": {"people": {"source": "file", "path": "people.csv", "personal": PERSONAL}},
        "silver": {"t": {"sql": "SELECT cpf, nome FROM bronze.people", "purpose": "study", "serve": True}},
        "gold": {"open": {"sql": "SELECT 1"}},
        "exports": {
            "file": {"from": "silver.t", **RAW},
            "daily": {"from": "silver.t", **DATED},
            "open": {"from": "gold.open", "path": "out/open.csv"},
        },
    }
    register(project, "purposes", ("people", "study", "consent"))
    register(project, "consents", *((cpf, "study", "*", "2020-01-01", "") for cpf in (ANA, BIA)))
    project.pipeline("p", pipeline)
    project.run("p", date="2026-11-01")
    assert len(values(project)) == 2

    def named(dry_run=True):
        found = privacy.erase(project.workspace, ANA, dry_run=dry_run)
        return [line for line in privacy.out_of_reach(found) if line.startswith("the copy")]

    assert named() == named(dry_run=False) == named()
    daily, file = named()
    assert "out/2026-11-01.csv" in daily and "out/a.csv, until `pilake run exports.file` has refreshed it" in file
    project.run("p", date="2026-11-02")
    assert values(project) == [f'"{BIA}","Bia"'] and named() == named(dry_run=False) == [daily]
    project.pipeline("p", {**pipeline, "exports": {}})
    assert "no pipeline refreshes any more" in named()[0]
    (project.root / "out/2026-11-01.csv").unlink()
    assert named() == []


@pytest.mark.slow
def test_an_export_is_a_task_after_its_tables_and_parsing_stays_light(project, tmp_path):
    project.write("dags/pilake_dags.py", (ROOT / "dags/pilake_dags.py").read_text())
    declare(project, "SELECT 1", {"v": "FROM staging.gold_t"}, file={**_of_view(), "timeout": "5m"})
    project.pipeline("q", {"exports": {"bi": {"from": "gold.t", "connection": "bi"}}})
    parsed = json.loads(in_airflow(project, PARSE, tmp_path))
    assert parsed["dags"]["p"]["tasks"]["exports.file"] == ["gold.t"]
    assert parsed["dags"]["p"]["limits"]["exports.file"][:2] == [3, "0:05:00"]
    assert "pilake://gold.t" in parsed["dags"]["q"]["timetable"]
    assert not parsed["sockets"] and {"pyarrow", "duckdb"}.isdisjoint(parsed["modules"])


@pytest.mark.long
def test_the_page_on_exports(project, postgres):
    write_workspace(project.root, examples=True)
    project.settings({"AIRFLOW_CONN_REPORTING": postgres.url})
    shop = project.root / "dags/pipelines/shop.yml"
    shop.write_text(shop.read_text() + blocks("docs/exports.md", "yaml")[0])
    done = project.cli("run", "shop", "--airflow", "--date", "2026-11-01", check=True)
    rows = project.rows("SELECT count(*) FROM gold.revenue")[0][0]
    assert [line.split()[2] for line in done.stdout.splitlines() if "exports." in line] == [str(rows)] * 3
    assert (project.root / "out/revenue-2026-11-01.xlsx").exists()
    assert "unchanged" in shell(project, "".join(blocks("docs/exports.md", "sh")))
    assert (project.root / "revenue.xlsx").exists()
