"""Seeded sequences of changes. After each, a run leaves what a forced run leaves in a copy of the workspace."""

import random
import shutil
from datetime import timedelta

import pytest
from deltalake import DeltaTable

from pilake.lake.management import drop_table, restore_table, versions
from pilake.upkeep.maintain import maintain
from tests.privacy.people import PERSONAL, as_csv, consent, cpf_of, erase, register, revoke
from tests.support.project import Project

PEOPLE = [cpf_of(100_000_007 * number) for number in range(1, 6)]
CITIES = ["Recife", "Olinda", "Natal"]
DERIVED = ["silver.cities", "silver.visits", "gold.totals"]


class World:
    """Each method whose name starts with `change_` is one thing that can happen between two runs."""

    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.files, self.least, self.factor, self.key = 0, 0, 1, []
        register(project, "purposes", ("visits", "study", "consent"))
        consent(project, *PEOPLE[:3])
        self.declare()
        self.change_cities()
        for _ in range(4):  # Enough files for upkeep to merge.
            self.change_load()
            project.run("p", only=["bronze.visits"])

    def declare(self):
        visits = {"path": "in/*.csv", "mode": "incremental", "personal": PERSONAL, "key": self.key}
        known = {"column": "city", "references": "silver.cities.city", "on_fail": "reject"}
        sql = "SELECT cpf, nome, city, n FROM bronze.visits WHERE n >= {{ params.least }}"
        pipeline = {
            "params": {"least": 0},
            "bronze": {"visits": {"source": "file", **visits}, "cities": {"source": "file", "path": "cities.csv"}},
            "silver": {
                "cities": {"sql": "SELECT city FROM bronze.cities"},
                "visits": {"sql": sql, "purpose": "study", "checks": [known]},
            },
            "gold": {"totals": {"sql": f"SELECT nome, sum(n * {self.factor}) AS n FROM silver.visits GROUP BY ALL"}},
        }
        self.project.pipeline("p", pipeline)

    def run(self, project=None, **options):
        return (project or self.project).run("p", params={"least": self.least}, **options)

    def change_load(self):
        self.files += 1
        people = self.chance.sample(PEOPLE, 3)
        rows = [(cpf, f"P{PEOPLE.index(cpf)}", self.chance.choice(CITIES), self.chance.randrange(9)) for cpf in people]
        self.project.write(f"in/{self.files:03}.csv", as_csv("cpf,nome,city,n", rows))

    def change_cities(self):
        self.project.write("cities.csv", as_csv("city,state", [(city, "PE") for city in self.chance.sample(CITIES, 2)]))

    def change_code(self):
        self.factor += 1
        self.declare()

    def change_key(self):
        self.key = [] if self.key else ["cpf"]
        self.declare()

    def change_parameter(self):
        self.least = 4 - self.least

    def change_consent(self):
        consent(self.project, self.chance.choice(PEOPLE[3:]))

    def change_revocation(self):
        revoke(self.project, self.chance.choice(PEOPLE), self.chance.choice(["*", "nome"]))

    def change_erasure(self):
        erase(self.project, self.chance.choice(PEOPLE))

    def change_restore(self):
        table = self.project.lake.stored(self.chance.choice(["bronze.cities", *DERIVED]))
        if table and len(versions(self.project.lake, table)) > 1:
            restore_table(self.project.lake, table.name, table.version - 1)

    def change_drop(self):
        drop_table(self.project.lake, self.chance.choice(["bronze.cities", *DERIVED]))

    def change_by_another_tool(self):
        table = self.chance.choice(DERIVED)
        if self.project.lake.stored(table):
            DeltaTable(self.project.lake.uri(table)).delete()

    def change_upkeep(self):
        assert not any(done.error for done in maintain(self.project.workspace, timedelta(days=7)))


def rows(project):
    return {table: project.rows(f"FROM {table} ORDER BY ALL") for table in (*DERIVED, "silver.visits_rejects")}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 8))])
def test_a_table_is_skipped_only_if_a_forced_build_would_give_the_same_rows(project, tmp_path, seed):
    world = World(project, chance := random.Random(seed))
    changes = [name for name in dir(World) if name.startswith("change_")]
    world.run()
    for step, change in enumerate(chance.sample(changes, len(changes))):
        getattr(world, change)()
        skipped = [table for table, report in world.run().items() if report.skipped]
        forced = Project(shutil.copytree(project.root, tmp_path / str(step)))
        assert all(report.changed for report in world.run(forced, only=DERIVED, force=True).values())
        assert rows(project) == rows(forced), f"after {change}, with {skipped} skipped"
        if change == "change_upkeep":
            assert skipped == DERIVED
    assert [table for table, report in world.run().items() if report.skipped] == DERIVED
