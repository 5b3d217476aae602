"""Placeholders are filled, their values stay values, and other braces stay as they are."""

from datetime import datetime

import duckdb
import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st
from sqlglot import exp

import pilake
from pilake.errors import ConfigError
from pilake.pipeline.model import Pipeline
from pilake.pipeline.placeholders import TemplateError
from pilake.pipeline.templates.places import fill_command, fill_path, fill_text
from pilake.pipeline.templates.sql import fill_sql
from tests.connectors.conftest import on
from tests.connectors.servers import Answer

HOSTILE = [
    *("d'Ávila", "'; DROP TABLE orders; --", 'a"b', "../../etc", "a&b=c#d", "50%", ":start", "\\", "\\' OR 1=1 -- "),
    *("{{ ds }}", "$$", "a\\:b", "%(x)s ?", "line\nbreak", "*/ /*", ""),
]
texts = st.text("'\"\\-/*$;:%{} \nxé", max_size=8)


def context(value="x", **settings):
    pipeline = Pipeline(params={"p": "x", "n": 3, "on": True}, **settings)
    return pipeline.context(datetime(2026, 11, 1, 6), {"p": value, "n": -5})


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ ds }} {{ds_nodash}} {{ ts }}", "2026-11-01 20261101 2026-11-01T06:00:00-03:00"),
        ("{{ logical_date }}", "2026-11-01 06:00:00-03:00"),
        ("{{ data_interval_start }}/{{ data_interval_end | ds }}", "2026-10-31 06:00:00-03:00/2026-11-01"),
        ("{{ macros.ds_add(ds, -1) }} {{ macros.ds_add(ds, params.n) }}", "2026-10-31 2026-10-27"),
        ("{{ macros.ds_format(macros.ds_add(ds, 1), '%Y-%m-%d', '%d/%m/%Y') }}", "02/11/2026"),
        ("{{ logical_date.strftime('%Y/%m') }} {{ data_interval_start.day }}", "2026/11 31"),
        ("{{ params.p }} {{ params['n'] }} {{ params.on }}", "x -5 true"),
        ('{{1,2},{3,4}} {{a,b}} {{"ds"}} {{ name }} {"a":{"ds":1}}', None),
    ],
)
def test_placeholders_have_airflows_meaning(template, expected):
    assert fill_text(template, context(schedule="0 6 * * *", timezone="America/Sao_Paulo")) == (expected or template)


@given(texts)
def test_a_value_stays_a_value_in_duckdb(value):
    sql = "SELECT {{ params.p }}, 'it''s {{ params.p }}!', 1-{{ params.n }} -- {{ params.p }}\n/* {{ params.p }} */"
    assert duckdb.sql(fill_sql(sql, context(value))).fetchall() == [(value, f"it's {value}!", 6)]


@pytest.mark.parametrize("dialect", ["tsql", "oracle"])
@given(value=texts)
def test_a_value_stays_a_value_in_the_dialects_that_have_no_server_here(dialect, value):
    query = sqlglot.parse_one(fill_sql("SELECT '<{{ params.p }}>' FROM t", context(value), dialect), read=dialect)
    (selected,) = query.expressions
    pieces = selected.expressions if isinstance(selected, exp.Concat) else [selected]
    assert "".join(one.name if isinstance(one, exp.Literal | exp.National) else "\\" for one in pieces) == f"<{value}>"


@on("postgres", "mariadb", "sqlite")
def test_a_value_stays_a_value_on_a_real_database(origin):
    query = "SELECT {{ params.p }} AS bare, '<{{ params.p }}>' AS quoted, {{ params.n }} AS n -- {{ params.p }}"
    source = {"source": "sql", "connection": "shop", "query": query}
    origin.project.pipeline("shop", {"params": {"p": "x", "n": 1}, "bronze": {"orders": source}})
    for value in HOSTILE:
        origin.project.run("shop", params={"p": value, "n": "-2"})
        assert origin.project.rows("SELECT bare, quoted, n FROM bronze.orders") == [(value, f"<{value}>", -2)]


def test_a_value_stays_a_value_in_a_request(project, api):
    api.answer = lambda asked: Answer([{"id": 1}])
    source = {
        "source": "http",
        "method": "POST",
        "url": api.url + "/a/{{ params.p }}-/b?q={{ params.p }}",
        "params": {"also": "{{ params.p }}"},
        "body": {"text": "{{ params.p }}", "number": "{{ params.n }}"},
    }
    project.pipeline("api", {"params": {"p": "x", "n": 1}, "bronze": {"items": source}})
    for value in filter(None, HOSTILE):
        project.run("api", params={"p": value})
        asked = api.asked[-1]
        assert (asked.path.count("/"), asked.path[-3:]) == (3, "-/b")
        assert asked.query == {"q": value, "also": value}
        assert asked.body == {"text": value, "number": 1}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        *(("data/{{ params.p }}.csv", value) for value in ("../x", "a/../../x", "..\\x", "*", "[a]")),
        *(("{{ params.p }}/a.csv", value) for value in ("/etc", "~", "", "C:", "s3://other", "..")),
        ("data/.{{ params.p }}/a.csv", "."),
        ("https://example.org/a/{{ params.p }}/b", ".."),
        ("https://{{ params.p }}.example.org/a", "elsewhere.test/"),
    ],
)
def test_a_value_cannot_leave_its_folder(template, value):
    with pytest.raises(TemplateError, match=r"params\.p"):
        fill_path(template, context(value))
    with pytest.raises(TemplateError, match=r"params\.p"):
        fill_sql(f"FROM read_csv('{template}')", context(value))


def test_a_value_names_a_file_as_it_is(project):
    project.write("data/d'Ávila & -- filhos.csv", "id\n1\n")
    source = {"source": "file", "path": "data/{{ params.p }}.csv"}
    table = {"sql": "SELECT id FROM read_csv('data/{{ params.p }}.csv')"}
    project.pipeline("p", {"params": {"p": "x"}, "bronze": {"t": source}, "silver": {"t": table}})
    project.run("p", params={"p": "d'Ávila & -- filhos"})
    assert project.rows("SELECT id FROM bronze.t") == project.rows("FROM silver.t") == [(1,)]


def test_a_value_is_one_word_of_a_command_and_never_a_script():
    assert fill_command("scrape --on {{ ds }} 'a {{ params.p }}'", context("b' c")) == [
        *("scrape", "--on", "2026-11-01", "a b' c")
    ]
    with pytest.raises(TemplateError, match="part of a script"):
        fill_command(["sh", "-c", "echo {{ params.p }}"], context("$(date)"))


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT {{ params.regoin }}", "no parameter `regoin`. Did you mean `region`"),
        ("SELECT '{{ macros.ds_sub(ds, 1) }}'", "the macros are ds_add"),
        ("SELECT '{{ ds | upper }}'", "does not know `ds | upper`"),
        ("SELECT '{{ ds( }}'", "is not a placeholder"),
        ('SELECT 1 AS "{{ ds }}"', "cannot be part of a name"),
        ("SELECT $${{ ds }}$$", "between plain quotes"),
        ("SELECT * FROM {{ params.region }}", "cannot name a table"),
    ],
)
def test_check_names_a_placeholder_that_cannot_be_filled(project, sql, message):
    project.pipeline("p", {"params": {"region": "Sul"}, "silver": {"t": {"sql": sql}}})
    (mistake,) = pilake.open(project.root).check()
    assert mistake.startswith("dags/pipelines/p.yml:5:") and message in mistake


def test_braces_of_an_older_pipeline_stay_and_a_likely_slip_is_warned_of(project, caplog):
    project.pipeline("p", {"silver": {"t": {"sql": "SELECT '{{1,2},{3,4}}', 'Olá {{ nome }}', '{{ ds_nodahs }}'"}}})
    assert pilake.open(project.root).check() == []
    assert (
        "{{ ds_nodahs }} is no placeholder of Pilake's, so it stays as it is. Did you mean `ds_nodash`" in caplog.text
    )
    assert len(project.run("p")["silver.t"].warnings) == 2
    assert project.rows("FROM silver.t") == [("{{1,2},{3,4}}", "Olá {{ nome }}", "{{ ds_nodahs }}")]


def test_a_templated_path_cannot_reach_personal_files(project):
    people = {"source": "file", "path": "data/{{ ds }}/people.csv", "personal": {"subject": "cpf"}}
    table = {"sql": "FROM read_csv('data/2026-01-01/{{ params.name }}.csv')"}
    project.pipeline("p", {"params": {"name": "stores"}, "bronze": {"people": people}, "silver": {"t": table}})
    assert "personal data of bronze.people" in pilake.open(project.root).check()[0]


def test_parameters_reach_sql_files_and_checks_and_a_wrong_one_runs_nothing(project):
    project.write("sql/t.sql", "SELECT '{{ params.region }}' AS region, {{ params.least }} AS n")
    params = {"region": {"default": "Sul", "enum": ["Sul", "Nordeste"]}, "least": 1}
    table = {"sql_file": "sql/t.sql", "checks": [{"condition": "n = {{ params.least }}"}]}
    project.pipeline("p", {"params": params, "silver": {"t": table}})
    project.cli("run", "p", "--param", "region=Nordeste", "--param", "least=7", check=True)
    for wrong, message in (({"region": "Norte"}, "one of Sul, Nordeste"), ({"least": "1,5"}, "a whole number")):
        with pytest.raises(ConfigError, match=message):
            project.run("p", params=wrong)
    assert project.rows("FROM silver.t") == [("Nordeste", 7)]
