import pytest

from tests.privacy.people import PERSONAL, register
from tests.support.engines import Engine, parquet

SCHEMA = [("id", "int64"), ("cpf", "string"), ("nome", "string"), ("city", "string")]


class Clinic:
    """One personal source and the tables that read it, told load by load."""

    def __init__(self, engine):
        self.engine, self.project = engine, engine.project
        self.loads = 0
        register(self.project, "purposes", ("people", "study", "consent"))

    def table(self, sql="SELECT id, cpf, nome, city FROM bronze.people", **keys):
        return self.engine.table(sql, purpose="study", **keys)

    def declare(self, silver, gold=None, mode="overwrite", personal=PERSONAL):
        self.mode = mode
        source = {"source": "file", "path": "in/*.parquet", "mode": mode, "personal": personal}
        self.project.pipeline("clinic", {"bronze": {"people": source}, "silver": silver, "gold": gold or {}})

    def load(self, *rows, **options):
        self.loads += 1
        self.project.write(f"in/{self.loads if self.mode == 'incremental' else 0:03}.parquet", parquet(rows, SCHEMA))
        return self.run(**options)

    def run(self, **options):
        return self.project.run("clinic", **options)

    def rows(self, columns="id, nome", table="silver.t"):
        return self.project.rows(f"SELECT {columns} FROM {table} ORDER BY ALL")


@pytest.fixture
def clinic(project):
    return Clinic(Engine("duckdb", project))


@pytest.fixture
def any_engine(engine):
    return Clinic(engine)
