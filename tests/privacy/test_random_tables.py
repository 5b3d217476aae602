"""Random tables under random revocations and erasures, against plain DuckDB over the rows that are still allowed."""

import tempfile

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from pilake.errors import PilakeError
from pilake.privacy.functions import register_in_duckdb
from pilake.privacy.registry import settled_key
from tests.privacy.people import erase, revoke
from tests.privacy.queries import CUSTOMERS, NAMES, in_order, plain_duckdb, queries
from tests.privacy.shop import Shop
from tests.support.engines import Engine
from tests.support.project import Project

WRITES = [
    ("overwrite", False),
    ("append", False),
    ("append", True),
    ("upsert", False),
    ("upsert", True),
    ("history", False),
]
REQUESTS = st.lists(
    st.tuples(st.sampled_from(list(NAMES)), st.sampled_from(["erase", "*", "nome", "id"])), min_size=2, max_size=3
)


def block(shop, query, write, incremental):
    keys = {"write": write, **({"incremental": [query.driver]} if incremental else {})}
    keys |= {"key": "k"} if write in ("upsert", "history") else {}
    return shop.table(query.sql, **keys, **({"max_deletes": 1} if write == "history" else {}))


def from_scratch(shop, query, customers):
    database = plain_duckdb(list(customers.values()))
    register_in_duckdb(database, settled_key(shop.project.lake).pseudonym_key)
    return database.sql(query.sql).to_arrow_table()


def catch_up(shop, name, write, incremental):
    """Run one table. Only one that no rebuild could bring back may stop, and then it must be unchanged."""
    before = shop.rows("*", name)
    try:
        shop.run(only=[name])
    except PilakeError as error:
        assert (write, incremental) in [("append", False), ("history", False)], error
        assert f"pilake rebuild {name} --yes" in str(error)
        assert shop.rows("*", name) == before
        shop.run(only=[name], rebuild=True)


def assert_as_from_scratch(shop, name, write, incremental, results, hidden_ids):
    """`results` are what the query gave from scratch at each run so far."""
    columns = ", ".join(results[-1].column_names)
    *earlier, rows = ([tuple(row.values()) for row in result.to_pylist()] for result in results)
    stored = shop.rows(columns, f"{name} WHERE _is_current" if write == "history" else name)
    if (write, incremental) == ("append", False):  # It also keeps what earlier runs gave for the other people.
        assert set(rows) <= set(stored) <= set(rows).union(*earlier), name
    elif write == "history" and hidden_ids:  # It takes no row whose subject is withheld.
        assert set(stored) <= set(rows), name
    else:
        assert stored == in_order(rows), name


def tell(engine, tables, requests):
    project = Project(tempfile.mkdtemp(dir=engine.project.root))
    project.options = engine.project.options
    project.settings(engine.project.workspace.dotenv)
    shop = Shop(Engine(engine.name, project))
    tables = {f"silver.t{number}": table for number, table in enumerate(tables)}
    shop.declare(**{name.partition(".")[2]: block(shop, *table) for name, table in tables.items()})
    shop.run()
    customers = {row["id"]: row for row in CUSTOMERS}
    results = {name: [from_scratch(shop, query, customers)] for name, (query, *_) in tables.items()}
    for subject, request in requests:
        exported = str(shop.export(subject))
        assert not any(name in exported for other, name in NAMES.items() if other != subject)
        unfinished = False
        if request == "erase":
            try:
                erase(project, str(subject))
            except PilakeError as error:
                unfinished = "The erasure is not finished" in str(error)
                assert unfinished, error
            else:
                assert not any(NAMES[subject] in str(shop.rows("*", name)) for name in tables)
        else:
            revoke(project, str(subject), request)
        if (row := customers.pop(subject, None)) and request in ("nome", "id"):
            customers[subject] = {**row, request: None}
        for name, (query, write, incremental) in tables.items():
            catch_up(shop, name, write, incremental)
            hidden_ids = any(row["id"] is None for row in customers.values())
            results[name].append(from_scratch(shop, query, customers))
            assert_as_from_scratch(shop, name, write, incremental, results[name], hidden_ids)
            gone = repr(NAMES[subject]) if request == "nome" else NAMES[subject]  # The address has the name too.
            assert request == "id" or gone not in str(shop.rows("*", name))
        if unfinished:
            erase(project, str(subject))


@st.composite
def tables(draw, writes):
    def allowed(write):  # `pilake check` refuses a history table that plainly discards the subject.
        return queries().filter(
            lambda query: write != "history" or "AS k, c.id" in query.sql or "c.id) AS p" in query.sql
        )

    return [(draw(allowed(write)), write, incremental) for write, incremental in writes]


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, pytest.param(2, marks=pytest.mark.long)])
def test_each_table_ends_as_if_built_from_scratch(engine, number):
    examples, writes = (4 * number, WRITES) if engine.name == "duckdb" else (number, WRITES[2::2])

    @seed(number)
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(tables(writes), REQUESTS)
    def story(tables, requests):
        tell(engine, tables, requests)

    story()
