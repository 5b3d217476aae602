"""The gate against a model in plain Python."""

import tempfile
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilake.privacy.consents import SCHEMA, grants_at
from pilake.privacy.identifiers import identify
from pilake.privacy.peek import is_cpf
from tests.privacy.conftest import Clinic
from tests.privacy.people import ANA, BIA, CAIO, cpf_of, dotted, masked, register
from tests.support.engines import Engine
from tests.support.project import Project

SPELLINGS = [str, dotted, lambda c: c.lstrip("0"), lambda c: f"{c[:9]}/{c[9:]}", lambda c: f" {int(c)}.0"]
UNUSABLE = [masked, lambda c: None, lambda c: c[:10] + str((int(c[10]) + 1) % 10), lambda c: f"{c[0]},{c[1:6]}E+10"]
YEARS = st.sampled_from([2020, 2021, 2022, 2999])

people = st.sampled_from([ANA, BIA, CAIO])
statements = st.tuples(people, st.sampled_from(["*", "*", "cpf", "nome", "cpf|nome", "city"]), YEARS, st.none() | YEARS)
statements = statements.map(lambda s: (*s[:3], s[3] and max(s[2:])))
visits = st.tuples(people, st.sampled_from(SPELLINGS * 2 + UNUSABLE))


def allows(said, person, attribute):
    """A grant that has begun counts, unless it has been revoked or a later revocation names the attribute."""
    own = [(start, end) for who, names, start, end in said if who == person and {"*", attribute} & {*names.split("|")}]
    ended = [(start, end) for start, end in own if end and end < 2500]
    return any(start < 2500 and not any(end > start or first == start for first, end in ended) for start, _ in own)


def model(said, rows):
    return [
        (number, spell(person) if allows(said, person, "cpf") else None, "N" if allows(said, person, "nome") else None)
        for number, (person, spell) in enumerate(rows)
        if spell in SPELLINGS and any(allows(said, person, name) for name in ("cpf", "nome", "city", "any other"))
    ]


@settings(max_examples=300)
@given(st.lists(statements, max_size=8))
def test_consents_agree_with_the_model(said):
    def instant(year):
        return year and datetime(year, 1, 1, tzinfo=UTC)

    rows = [dict(zip(SCHEMA.names, (int(p), "", a, instant(s), instant(e)), strict=False)) for p, a, s, e in said]
    grants = grants_at(pa.Table.from_pylist(rows, SCHEMA).sort_by("subject"), int(instant(2500).timestamp() * 1e6))
    found = grants.rows(pa.array([int(ANA), int(BIA), int(CAIO)]).to_numpy())
    for attribute in ("cpf", "nome", "unnamed"):
        assert list(grants.may_use(attribute, found)) == [
            allows(said, person, attribute) for person in (ANA, BIA, CAIO)
        ]


@given(st.lists(st.integers(1, 10**9 - 1).filter(lambda base: base % 111_111_111), min_size=1, max_size=5))
def test_every_spelling_of_a_cpf_is_the_same_person_and_no_other_text_is(bases):
    cpfs = list(map(cpf_of, bases))
    columns = [pa.array(["x", *map(spell, cpfs)])[1:] for spell in SPELLINGS]
    for column in (*columns, pa.array(map(int, cpfs)), pa.array(map(float, cpfs))):
        found = identify(column)
        assert list(found.numbers) == list(map(int, cpfs)) and found.is_cpf().all()
    assert all(is_cpf(dotted(cpf)) and not is_cpf(UNUSABLE[2](cpf)) for cpf in cpfs)
    assert not identify(pa.array([spell(cpf) for spell in UNUSABLE for cpf in cpfs])).is_cpf().any()


@pytest.mark.slow
def test_stories_agree_with_the_model(engine):
    rounds = st.lists(
        st.tuples(st.lists(statements, min_size=1, max_size=4), st.lists(visits, min_size=2, max_size=5)),
        min_size=3,
        max_size=3,
    )
    tables = [{}, *({"incremental": True, **keys} for keys in ({"write": "append"}, {"write": "upsert", "key": "id"}))]

    @settings(max_examples=12 if engine.name == "duckdb" else 3)
    @given(st.sampled_from(tables[::-1]), rounds)
    def story(keys, rounds):
        project = Project(tempfile.mkdtemp(dir=engine.project.root))
        project.options = engine.project.options
        project.settings(engine.project.workspace.dotenv)
        clinic = Clinic(Engine(engine.name, project))
        clinic.declare({"t": clinic.table(**keys)}, mode="incremental")
        said, rows = [], []
        for news, arrivals in rounds:
            restated = {(who, start) for who, _, start, end in news if end is None}
            said = [s for s in said if s[3] or (s[0], s[2]) not in restated] + news
            lines = [(dotted(p), "study", names, f"{s}-01-01", e and f"01/01/{e}") for p, names, s, e in news]
            register(project, "consents", *lines)
            clinic.load(*((n, spell(person), "N", "") for n, (person, spell) in enumerate(arrivals, len(rows))))
            rows += arrivals
            assert clinic.rows("id, cpf, nome") == model(said, rows)

    story()
