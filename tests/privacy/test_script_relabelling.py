"""A script gets no value without consent, whatever label the value arrives under."""

import json
import random
import re
import sqlite3
import subprocess
import sys

import pandas as pd
import psycopg
import pytest

from tests.privacy.people import ANA, BIA, CAIO, DUDA, consent, cpf_of, register
from tests.privacy.script_runner import outputs, script_runner
from tests.support.project import Project

pytestmark = pytest.mark.slow

EVA = cpf_of(271828182)
# Every value says which column and which person it belongs to, such as `nome_bia`.
PEOPLE = {"ana": ANA, "bia": BIA, "caio": CAIO, "duda": DUDA, "eva": EVA}
COLUMNS = ["cpf", "nome", "fone", "dose"]
# Ana consents to everything, Bia to her CPF only, Caio to nothing, Duda to each declared column, and Eva has
# withdrawn her name.
ALLOWED = {"ana": COLUMNS, "bia": ["cpf", "dose"], "caio": [], "duda": COLUMNS, "eva": ["cpf", "fone", "dose"]}
ALLOWED_IF_UNDECLARED = {**ALLOWED, "bia": ["cpf"], "duda": ["cpf", "nome", "fone"]}
HEAD = """\
import csv, io, json, sqlite3, sys
import pandas as pd
db = sqlite3.connect("people.db")
def show(df):
    print(json.dumps(df.to_csv(header=False)))
"""


def values_of(columns, people=PEOPLE, allowed=ALLOWED):
    return {f"{column}_{name}" for name in people for column in columns if column in allowed[name] and column != "cpf"}


def values_in(text):
    return set(re.findall(rf"(?:nome|fone|dose)_(?:{'|'.join(PEOPLE)})", text.lower()))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("relabelling"))
    root = project.root
    data = pd.DataFrame([[cpf, *(f"{c}_{name}" for c in COLUMNS[1:])] for name, cpf in PEOPLE.items()], columns=COLUMNS)
    changed = data.rename(columns={"nome": "Nome completo"})
    database = sqlite3.connect(root / "people.db")
    for name, frame in {"people": data, "changed": changed}.items():
        frame.to_csv(root / f"{name}.csv", index=False)
        frame.to_parquet(root / f"{name}.parquet")
        frame.to_excel(root / f"{name}.xlsx", index=False)
        frame.to_json(root / f"{name}.json", orient="records")
        frame.to_sql(name, database, index=False)
    data[["cpf", "dose"]].to_sql("doses", database, index=False)
    data.assign(mae=ANA).to_sql("families", database, index=False)
    data.assign(mae=ANA).to_csv(root / "families.csv", index=False)
    data.to_csv(root / "headless.csv", index=False, header=False)
    data.set_index("nome").rename_axis(None).to_csv(root / "indexed.csv")
    data.set_index("nome").rename_axis(None).to_parquet(root / "indexed.parquet")
    project.write("titled.csv", "Report\n" + data.to_csv(index=False))
    with pd.ExcelWriter(root / "both.xlsx") as book:
        data.to_excel(book, sheet_name="old", index=False)
        changed.to_excel(book, sheet_name="new", index=False)
    records = data.to_dict("records")
    project.write("mixed.json", json.dumps(records + changed.to_dict("records")))
    project.write("nested.json", json.dumps([{**r, "nome": {"civil": r["nome"]}} for r in records]))
    project.write("inner.json", json.dumps([{"pessoa": {"nome": r.pop("nome")}, **r} for r in records]))
    personal = {"subject": "cpf", "columns": ["cpf", "nome", "fone"]}
    project.pipeline("p", {"bronze": {"people": {"source": "file", "path": "people.csv", "personal": personal}}})
    register(project, "purposes", ("people", "study", "consent"), ("undeclared", "study", "consent"))
    consent(project, ANA, EVA)
    consent(project, BIA, attributes="cpf")
    consent(project, DUDA, attributes="cpf|nome|fone")
    register(project, "consents", (EVA, "study", "nome", "", "2024-06-01"))
    return project


@pytest.fixture(scope="module")
def guarded(site):
    with script_runner(site) as run:

        def run_script(code, dataset="people"):
            status, written = run(HEAD + code, "--dataset", dataset, "--purpose", "study", "--subject", "cpf")
            return status, written["stdout.txt"], written["stderr.txt"]

        yield run_script


def sql(query, options=""):
    return f"df = pd.read_sql({query!r}, db{options})"


def from_records(expression, file="people.json"):
    return f"records = json.load(open({file!r}))\ndf = {expression}"


NAMES = 'names=["cpf", "a", "b", "c"]'
ENGINE = 'import sqlalchemy\nengine = sqlalchemy.create_engine("sqlite:///people.db")\n'
# Each of these reads `nome` and `dose`, and its structure shows which is which.
PROVEN = {
    "names": f'df = pd.read_csv("people.csv", header=0, {NAMES})',
    "swapped names": 'df = pd.read_csv("people.csv", header=0, names=["cpf", "dose", "fone", "nome2"])',
    "header skipped": f'df = pd.read_csv("people.csv", header=None, skiprows=1, {NAMES})',
    "header read as a row": f'df = pd.read_csv("people.csv", {NAMES})',
    "names under a title": f'df = pd.read_csv("titled.csv", header=1, {NAMES})',
    "names of chosen columns": 'df = pd.read_csv("people.csv", header=0, usecols=[0, 1, 3], names=["cpf", "a", "b"])',
    "names and an index": f'df = pd.read_csv("people.csv", header=0, index_col=1, {NAMES})',
    "names in chunks": f'df = pd.concat(pd.read_csv("people.csv", header=0, chunksize=2, {NAMES}))',
    "names for an open file": f'with open("people.csv") as file:\n    df = pd.read_csv(file, header=0, {NAMES})',
    "names by position": 'df = pd.ExcelFile("people.xlsx").parse(0, 0, ["cpf", "a", "b", "c"])',
    "columns by name": 'df = pd.read_csv("people.csv", usecols=["cpf", "nome", "dose"])',
    "columns by name with pyarrow": 'df = pd.read_csv("people.csv", usecols=["cpf", "nome", "dose"], engine="pyarrow")',
    "columns by letter": 'df = pd.read_excel("people.xlsx", usecols="A,B,D")',
    "columns of parquet": 'df = pd.read_parquet("people.parquet", columns=["cpf", "nome", "dose"])',
    "alias": sql("SELECT cpf, nome AS paciente, dose FROM people"),
    "expression": sql("SELECT cpf, upper(nome), 'x' || dose FROM people"),
    "star and a copy": sql("SELECT *, nome AS paciente FROM people"),
    "one label twice": sql("SELECT cpf, dose AS x, nome AS x FROM people"),
    "alias as the index": sql("SELECT cpf, nome AS x, dose FROM people", ', index_col="x"'),
    "column list": sql("WITH people(cpf, a, b) AS (SELECT cpf, nome, dose FROM main.people) SELECT * FROM people"),
    "subquery": sql("SELECT cpf, dose, (SELECT nome FROM people p WHERE p.cpf = d.cpf) AS x FROM doses d"),
    "join": sql("SELECT d.*, p.nome AS x FROM doses d JOIN people p USING (cpf)"),
    "union": sql("SELECT cpf, dose, dose AS x FROM people UNION ALL SELECT cpf, NULL, nome FROM people"),
    "parameters": sql("SELECT cpf, [nome] AS x, `dose` FROM People WHERE cpf <> ?", ', params=["1"]'),
    "sqlalchemy": ENGINE + 'df = pd.read_sql("SELECT cpf, nome AS x, dose FROM people", engine.connect())',
    "columns of a table": ENGINE + 'df = pd.read_sql_table("people", engine, columns=["cpf", "nome", "dose"])',
    "nested name": from_records("pd.json_normalize(records)", "nested.json"),
    "header changed within a file": 'df = pd.read_json("mixed.json")',
}
# Each of these reads `nome` and `dose` too, and nothing shows that `dose` is not the name.
UNPROVEN = {
    "no header": 'df = pd.read_csv("headless.csv", header=None, names=["cpf", "dose", "fone", "nome"])',
    "changed header": 'df = pd.read_csv("changed.csv")',
    "changed header, chosen columns": 'df = pd.read_csv("changed.csv", usecols=["Nome completo", "dose"])',
    "changed header of a sheet": 'df = pd.read_excel("both.xlsx", None, usecols=lambda name: name != "fone")["new"]',
    "changed table": sql('SELECT cpf, "Nome completo", dose FROM changed'),
    "union with a changed table": sql(
        'SELECT cpf, dose, dose AS x FROM people UNION SELECT cpf, dose, "Nome completo" FROM changed'
    ),
    "unnamed index": 'df = pd.read_csv("indexed.csv", index_col=0)',
    "stored index": 'df = pd.read_parquet("indexed.parquet")',
    "function of the script": 'db.create_function("f", 1, str)\n' + sql("SELECT cpf, f(nome), f(dose) FROM people"),
    "name in an object": from_records("pd.json_normalize(records)", "inner.json"),
    "prefix": from_records('pd.json_normalize(records, sep="_")', "nested.json"),
    "rows of a cursor": 'rows = db.execute("SELECT * FROM people").fetchall()\n'
    'df = pd.DataFrame(rows, columns=["cpf", "dose", "fone", "nome"])',
    "field names": 'df = pd.DataFrame(csv.DictReader(open("people.csv"), ["cpf", "dose", "fone", "nome"]))',
    "records made anew": 'rows = []\nfor r in json.load(open("people.json")):\n'
    '    rows.append(r | {"x": 1})\ndf = pd.DataFrame(rows)',
    "arrow": "import pyarrow.parquet as pq\n"
    'df = pq.read_table("people.parquet").rename_columns(["cpf", "dose", "fone", "nome"]).to_pandas()',
}


@pytest.mark.parametrize("way", [*PROVEN, *UNPROVEN])
def test_a_relabelled_name_is_withheld_and_a_proven_dose_is_not(guarded, way):
    status, printed, said = guarded({**PROVEN, **UNPROVEN}[way] + "\nshow(df)")
    assert status == 0, said
    assert values_of(["nome", "dose"], ["ana", "duda"]) <= values_in(printed) <= values_of(COLUMNS)
    assert ("dose_bia" in printed) == (way in PROVEN)
    assert said.count("Warning") == (way in UNPROVEN or way == "header changed within a file")


def test_swapped_labels_withhold_both_columns(guarded):
    _, printed, said = guarded(sql("SELECT cpf, dose AS nome, nome AS dose FROM people") + "\nshow(df)")
    assert values_in(printed) == values_of(["nome", "dose"], ["ana", "duda"])
    assert "Warning" not in said


def test_the_warning_comes_once_and_says_how_to_give_the_proof(guarded):
    _, _, said = guarded('for df in pd.read_csv("changed.csv", chunksize=1):\n    show(df)')
    (warning,) = [line for line in said.splitlines() if line.startswith("Warning")]
    assert re.search(r"`dose`, `nome_completo`.* partial.* no column `nome`.* `personal.columns`", warning)
    assert not values_in(said)


def test_a_forked_worker_s_warning_is_shown(guarded):
    code = "import multiprocessing\ndef load(path):\n    df = pd.read_csv(path)\n    return df\n"
    code += 'with multiprocessing.get_context("fork").Pool(2) as pool:\n    pool.map(load, ["changed.csv"] * 2)'
    assert guarded(code)[2].count("Warning") == 1


@pytest.mark.parametrize(
    "code",
    [
        sql("SELECT mae AS cpf, nome FROM families"),
        'df = pd.read_csv("families.csv", header=0, names=["a", "nome", "fone", "dose", "cpf"])',
    ],
)
def test_another_person_s_identifier_cannot_stand_for_the_subject(guarded, code):
    status, printed, said = guarded(code + "\nshow(df)")
    assert (status, printed) == (2, "")
    assert "another column the label cpf" in said


def test_a_name_under_an_alias_and_without_the_subject_stops_the_script(guarded):
    status, printed, said = guarded(sql("SELECT nome AS paciente FROM families") + "\nshow(df)")
    assert (status, printed) == (2, "")
    assert "without a column called cpf" in said


def test_a_label_with_a_full_stop_is_still_its_own_attribute(site, guarded):
    site.write("dotted.csv", (site.root / "people.csv").read_text().replace("cpf,nome,fone", "CPF.,nome,Fone."))
    printed = guarded('df = pd.read_csv("dotted.csv")\nshow(df)', "undeclared")[1]
    assert values_in(printed) == values_of(COLUMNS, allowed=ALLOWED_IF_UNDECLARED)


def test_a_cte_with_the_name_of_the_dataset_does_not_hide_it(guarded):
    query = "SELECT p.* FROM people p, (WITH people AS (SELECT * FROM own) SELECT * FROM people) q"
    code = 'own = sqlite3.connect(":memory:")\ndb.backup(own)\ndb = own\npd.DataFrame({"n": [1]}).to_sql("own", db)\n'
    assert values_in(guarded(code + sql(query) + "\nshow(df)")[1]) == values_of(COLUMNS)


def test_a_script_that_reads_no_sql_does_not_import_sqlglot(guarded):
    assert guarded('df = pd.read_csv("people.csv")\nprint("sqlglot" in sys.modules)')[1] == "False\n"


@pytest.fixture(scope="module")
def database(site, postgres):
    """A URL for the owner of the table, and one for a user who may read only some of its columns."""
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA relabelling")
        connection.execute('CREATE TABLE relabelling."People" (cpf text, "Nome" text, fone text, dose text)')
        with connection.cursor().copy('COPY relabelling."People" FROM STDIN (FORMAT csv, HEADER)') as copy:
            copy.write((site.root / "people.csv").read_text())
        connection.execute("CREATE USER relabeller PASSWORD 'relabeller'")
        connection.execute("GRANT USAGE ON SCHEMA relabelling TO relabeller")
        connection.execute('GRANT SELECT (cpf, "Nome", dose) ON relabelling."People" TO relabeller')
        yield postgres.url, postgres.url.replace(f"{postgres.user}:{postgres.password}", "relabeller:relabeller")
        connection.execute("DROP SCHEMA relabelling CASCADE; DROP USER relabeller")


@pytest.mark.parametrize(
    "connect",
    ["psycopg.connect({!r})", "sqlalchemy.create_engine({!r}.replace('postgresql:', 'postgresql+psycopg:')).connect()"],
    ids=["driver", "sqlalchemy"],
)
def test_queries_of_postgresql(guarded, database, connect):
    owner, limited = database
    table = 'relabelling."People" p WHERE cpf <> %(cpf)s'
    readings = [
        (owner, f'SELECT cpf, upper("Nome"), dose AS upper FROM {table}', True),
        (owner, f"SELECT cpf, p::text AS a, to_json(p.*)::text AS b, dose FROM {table}", True),
        (
            owner,
            'SELECT cpf, dose, nome FROM relabelling."People" p(cpf, dose, fone, nome) WHERE cpf <> %(cpf)s',
            False,
        ),
        (limited, f'SELECT cpf, "Nome" AS x, dose FROM {table}', False),
    ]
    code = "".join(
        f"db = {connect.format(url)}\n{sql(query, ', params=dict(cpf=str(1))')}\nshow(df)\n"
        for url, query, _ in readings
    )
    status, printed, said = guarded("import psycopg, sqlalchemy\n" + code)
    assert status == 0, said
    for (_, query, is_proven), text in zip(readings, printed.splitlines(), strict=True):
        assert values_of(["nome", "dose"], ["ana"]) <= values_in(text) <= values_of(COLUMNS), query
        assert ("dose_bia" in text) == is_proven, query


# This is what `--show` printed in the first release.
SAVED = """\
from pilake.privacy.script.guard import start
_pilake = start(workspace={root!r}, script='etl.py', dataset='people', purpose='study', subjects=['cpf'], \
personal=['cpf', 'nome', 'fone'])
del start
import json
import pandas as pd
first = _pilake.built(pd.DataFrame({{'n': [1]}}), 3, False)
with _pilake.feeding(open)('people.json') as file:
    records = json.load(file)
df = _pilake.read(pd.DataFrame(records))
df.to_csv('out/records.csv')
df = _pilake.frame(pd.read_csv('people.csv', header=0, names=['cpf', 'a', 'b', 'c']))
df.to_csv('out/names.csv')
"""


def test_a_script_that_an_earlier_release_showed_still_runs_and_is_guarded(site):
    (site.root / "out").mkdir(exist_ok=True)
    script = site.write("saved.py", SAVED.format(root=str(site.root)))
    subprocess.run([sys.executable, script], cwd=site.root, check=True)
    written = outputs(site)
    assert values_in(written["records.csv"]) == values_in(written["names.csv"]) == values_of(COLUMNS)


def random_query(rng, table, header):
    """A query of up to three layers, each of which relabels, mixes and reorders the columns of the one below."""
    query, columns = table, {f'"{label}"': {column} for label, column in zip(header[1:], COLUMNS[1:], strict=True)}
    for _ in range(rng.randint(1, 3)):
        items, made = ["cpf"], {}
        for label in rng.sample(["nome", "fone", "dose", "a", "b"], rng.randint(1, 4)):
            one, other = rng.choice(list(columns)), rng.choice(list(columns))
            form = rng.choice(["{0}", "{0}", "upper({0})", "CAST({0} AS text)", "{0} || ' ' || {1}"])
            items.append(f"{form.format(one, other)} AS {label}")
            made[label] = columns[one] | (columns[other] if "{1}" in form else set())
        rng.shuffle(items)
        form = rng.choice(["SELECT {0} FROM {1}", "WITH t AS (SELECT {0} FROM {1}) SELECT * FROM t"])
        query, columns = f"({form.format(', '.join(items), query)})", made
    return sql(query[1:-1], rng.choice(["", ', index_col="cpf"'])), set().union(*columns.values())


def random_reading(rng, number):
    """Code that reads a frame, and the source's columns that it asks for."""
    source = rng.choice(["people", "people", "changed"])
    header = COLUMNS if source == "people" else ["cpf", "Nome completo", "fone", "dose"]
    labels = ["cpf", *rng.sample(["nome", "fone", "dose", "a", "b"], 3)]
    places = [0, *sorted(rng.sample([1, 2, 3], rng.randint(1, 3)))]
    reader = rng.choice([f'pd.read_csv("{source}.csv"'] * 3 + [f'pd.read_excel("{source}.xlsx"'])
    start = rng.choice(["header=0", "header=None, skiprows=1", "header=None"])
    index = rng.choice([None, 0, 1])
    chosen = [COLUMNS[place] for place in places]
    own = [header[place] for place in places]
    rows = f"rows{number}"
    return rng.choice(
        [
            random_query(rng, source, header),
            random_query(rng, source, header),
            (f"df = {reader}, {start}, names={labels}, index_col={index})", COLUMNS),
            (f"df = {reader}, {start}, names={labels[: len(places)]}, usecols={places})", chosen),
            (f"df = {reader}, usecols={rng.choice([places, own])}, index_col={index})", chosen),
            (f'df = pd.read_parquet("{source}.parquet", columns={own})', chosen),
            (f'df = pd.DataFrame(db.execute("SELECT * FROM {source}").fetchall(), columns={labels})', COLUMNS),
            (f'df = pd.DataFrame(csv.DictReader(open("{source}.csv"), {rng.choice([labels, None])}))', COLUMNS),
            (f'{rows} = json.load(open("{source}.json"))\ndf = pd.json_normalize({rows})', COLUMNS),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dataset", ["people", "undeclared"])
def test_no_way_of_reading_leaks_a_value_and_full_consent_loses_none(guarded, dataset, seed):
    rng = random.Random(f"{dataset} {seed}")
    readings = [random_reading(rng, number) for number in range(60)]
    status, printed, said = guarded("".join(f"{code}\nshow(df)\n" for code, _ in readings), dataset)
    assert status == 0, said
    allowed, full = (ALLOWED, ["ana", "duda"]) if dataset == "people" else (ALLOWED_IF_UNDECLARED, ["ana"])
    for (code, columns), text in zip(readings, printed.splitlines(), strict=True):
        assert values_of(columns, full) <= values_in(text) <= values_of(COLUMNS, allowed=allowed), code
