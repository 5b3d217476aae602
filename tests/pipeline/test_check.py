import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pilake.cli.template import SCHEMA_FILE, schema_text
from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.pipeline.references import references
from tests.support.project import Project
from tests.support.tools import ROOT

SOURCE = "bronze:\n  orders: {source: file, path: a.csv}\n"


def problems(project):
    return [str(problem).removeprefix("dags/pipelines/") for problem in load_plan(project.workspace).problems]


def test_every_mistake_is_reported_at_once_with_its_line_and_a_suggestion(project):
    project.pipeline(
        "a",
        """
        schedule: "61 * * * *"
        bronze:
          orders: {source: file, path: a.csv}
          typo:
            source: file
            path: b.csv
            delimeter: ";"
          other: {source: mongo}
        silver:
          missing:
            sql: |
              SELECT *
              FROM bronze.ordres
          hen: {sql: FROM silver.egg}
          egg: {sql: FROM silver.hen}
          shared: {sql: FROM bronze.typo}
          broken:
            sql: |
              SELECT id
              FROM bronze.orders WHERE AND
          mode: {sql: SELECT 1, write: upsret}
        gold:
          direct: {sql: FROM bronze.orders}
        """,
    )
    project.pipeline("b", "silver:\n  shared: {sql: SELECT 1}\n")
    done = project.cli("check")
    expected = [
        r"a.yml:1: .*'61 \* \* \* \*' is not a cron schedule",
        r"a.yml:7: Unknown key `delimeter`. Did you mean `delimiter`\?",
        r"a.yml:8: Unknown source `mongo`. Did you mean `mongodb`\?",
        r"a.yml:13: No pipeline writes bronze.ordres. Did you mean `bronze.orders`\?",
        r"a.yml:1[45]: Tables form a cycle: silver.(hen|egg) -> silver.(hen|egg) -> ",
        r"a.yml:16: silver.shared has two owners: it is also written at dags/pipelines/b.yml:2",
        r"a.yml:20: The SQL of silver.broken: it does not parse",
        r"a.yml:21: silver.mode.write must be one of .* Did you mean `upsert`\?",
        r"a.yml:23: gold.direct reads bronze.orders, but gold may not read bronze. Read it through a silver table",
        r"b.yml:2: silver.shared has two owners",
        r"10 mistake",
    ]
    assert done.returncode == 2
    for line, pattern in zip(done.stdout.splitlines(), expected, strict=True):
        assert re.search(pattern, line), line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a bronze, silver or gold block"),
        ("schedule: */5 * * * *\n", "a.yml:1: This is not valid YAML.*quote a value"),
        ("silver:\n\tx: 1\n", "a.yml:2: .*spaces, not tabs"),
        (SOURCE + "  orders: {source: file, path: b.csv}\n", "a.yml:3: `orders` is given twice"),
        ("timezone: Brasilia\n", "not a time zone"),
        ("timeout: 30\n", "with its unit"),
        ("bronze:\n  x: {source: file}\n", "bronze.x needs `path`"),
        ("silver:\n  Orders: {sql: SELECT 1}\n", "lower-case"),
        ("silver:\n  x_rejects: {sql: SELECT 1}\n", "Pilake's own"),
        ("silver:\n  x: {sql: DROP TABLE y}\n", "exactly one query"),
        ("silver:\n  x: {sql_file: none.sql}\n", "no file none.sql"),
        ("silver:\n  x: {spark_job: none.py}\n", "no file spark_jobs/none.py"),
        ("silver:\n  x: {sql: SELECT 1, write: upsert}\n", "needs `key`"),
        ("silver:\n  x: {sql: SELECT 1, track: [a]}\n", "needs write: history"),
        ("silver:\n  x: {sql: SELECT 1, checks: [{conditon: a}]}\n", "Did you mean `condition`"),
        ("silver:\n  x: {sql: SELECT 1, checks: [{condition: a >}]}\n", "A condition of silver.x"),
        (SOURCE + "silver:\n  x: {sql: FROM orders}\n", "Did you mean `bronze.orders`"),
        (SOURCE + "silver:\n  x: {sql: FROM bronze.orders, incremental: true}\n", "would lose earlier rows"),
        ("timeout: 99999999999d\n", "at most 36500 days"),
        ("silver: {}\n---\ngold: {}\n", "a.yml:2: A file is one pipeline"),
        ("silver:\n  x: {sql: SELECT a, b}\n", "quote a value that holds a comma"),
        ("silver:\n  x: {sql: SELECT 1, checks: {not_null: a}}\n", "checks must be a list"),
        ("silver:\n  x: {sql: SELECT 1, checks: [{condition: ''}]}\n", "condition is empty"),
        ("silver:\n  x: {sql: SELECT 1, checks: [{row_count: {min: 2, max: 1}}]}\n", "min is over its max"),
        ("silver:\n  x: {sql: SELECT 1, write: history, key: a, max_deletes: 20}\n", "such as 20%"),
        ("bronze:\n  n: {source: nfe, path: a}\nsilver:\n  x: {sql: FROM bronze.n}\n", "gives bronze.n_invoices, "),
        ("a: " + "[" * 100_000, "nested more than 50"),
        ("a: &a [*a]\n", "Aliases expand"),
        ("#" * (3 << 20), "over the limit"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_named(project, text, message):
    project.write("dags/pipelines/a.yml", text)
    (problem,) = problems(project)
    assert re.search(message, problem), problem


def test_an_incremental_join_must_name_the_table_that_drives_it(project):
    def declare(sql, incremental):
        sources = {name: {"source": "file", "path": "a.csv"} for name in "ab"}
        project.pipeline(
            "p", {"bronze": sources, "silver": {"x": {"sql": sql, "incremental": incremental, "write": "append"}}}
        )
        return problems(project)

    join = "FROM bronze.a JOIN bronze.b USING (id)"
    assert "`incremental: [bronze.a]`" in declare(join, True)[0]
    assert declare(join, ["bronze.a"]) == []
    assert declare("FROM bronze.a UNION ALL FROM bronze.b", True) == []


def test_pipelines_that_would_start_each_other_for_ever_are_refused(project):
    project.pipeline("a", "silver:\n  one: {sql: SELECT 1}\n  three: {sql: FROM silver.two}\n")
    project.pipeline("b", "silver:\n  two: {sql: FROM silver.one}\n")
    assert all("for ever" in problem for problem in problems(project))
    assert len(problems(project)) == 2
    project.pipeline("b", "schedule: '@daily'\nsilver:\n  two: {sql: FROM silver.one}\n")
    assert problems(project) == []


def test_steps_are_ordered_by_what_they_read_and_a_broken_file_stops_no_other(project):
    project.pipeline("bad", "silver: [")
    (project.root / "dags/pipelines/link.yml").symlink_to("gone")
    project.pipeline(
        "good",
        """
        gold:
          top: {sql: "WITH c AS (FROM silver.b) FROM c, range(3), 'x.csv'"}
        silver:
          b: {sql: FROM SILVER."A"}
          a: {sql: FROM bronze_all.orders}
        """
        + SOURCE.replace("\n ", "\n         "),
    )
    plan = load_plan(project.workspace)
    assert [step.table for step in plan.ordered("good")] == ["bronze.orders", "silver.a", "silver.b", "gold.top"]
    with pytest.raises(ConfigError, match=r"bad\.yml"):
        plan.ordered("bad")
    with pytest.raises(ConfigError, match=r"link\.yml:1: The file cannot be read"):
        plan.ordered("link")
    with pytest.raises(ConfigError, match="Did you mean `good`"):
        plan.ordered("godo")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them_read_the_same(project, encoding):
    project.write("dags/pipelines/a.yaml", "silver:\r\n  x:\r\n    sql_file: sql\\x.sql\r\n".encode(encoding))
    project.write("sql/x.sql", "SELECT 'ação' AS \"Preço unitário\";\r\n-- fim\r\n".encode(encoding))
    project.run("a")
    assert project.sql("FROM silver.x") == [{"preco_unitario": "ação"}]


KEYS = st.sampled_from(
    [
        "bronze",
        "silver",
        "gold",
        "x",
        "source",
        "file",
        "sql",
        "path",
        "checks",
        "key",
        "write",
        "incremental",
        "schedule",
        "notify",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | KEYS | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=3), st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_document_gives_steps_or_problems_with_lines_in_the_file(tmp_path_factory, top, table):
    project = Project(tmp_path_factory.mktemp("any"))
    lines = project.pipeline("a", {"bronze": {"x": table}, "silver": {"x": table}, **top}).read_text().count("\n")
    plan = load_plan(project.workspace)
    assert all(1 <= problem.line <= lines for problem in plan.problems)
    assert plan.problems or len(plan.ordered("a")) == len(plan.steps)


@given(st.lists(st.from_regex(r"(bronze|silver)\.t_[a-z]{1,5}", fullmatch=True), min_size=1, max_size=4))
def test_references_are_found_at_any_depth_and_not_in_text(tables):
    sql = "SELECT 'gold.text' /* FROM gold.comment */"
    for table in tables:
        sql = f"WITH inner_ AS ({sql}) SELECT * FROM inner_ WHERE EXISTS (FROM {table})"
    assert {reference.name for reference in references(sql)} == set(tables)


def test_the_shipped_schema_is_current_and_accepts_the_examples():
    assert (ROOT / SCHEMA_FILE).read_text() == schema_text(), f"run: pilake schema > {SCHEMA_FILE}"
    validator = jsonschema.Draft202012Validator(json.loads(schema_text()))
    examples = list(ROOT.glob("dags/pipelines/*.yml"))
    assert examples
    for path in examples:
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid({"silver": {"x": {"sqll": "SELECT 1"}}})
