import pytest

from tests.support.engines import parquet


class Story:
    """One source and one silver table, told load by load."""

    def __init__(self, engine):
        self.engine = engine
        self.project = engine.project
        self.loads = 0

    def declare(self, schema, sql=None, others=None, **keys):
        self.schema = schema
        self.incremental = bool(keys.get("incremental"))
        source = {"source": "file", "path": "in/*.parquet", "mode": "incremental" if self.incremental else "overwrite"}
        table = self.engine.table(sql or f"SELECT {', '.join(dict(schema))} FROM bronze.src", **keys)
        self.project.pipeline("story", {"bronze": {"src": source}, "silver": {"t": table, **(others or {})}})

    def load(self, *rows, **options):
        self.loads += 1
        self.project.write(f"in/{self.loads if self.incremental else 0:03}.parquet", parquet(rows, self.schema))
        return self.project.run("story", **options)["silver.t"]

    def rows(self, columns="*", table="silver.t", order="ALL"):
        return self.project.rows(f"SELECT {columns} FROM {table} ORDER BY {order}")

    @property
    def version(self):
        return self.project.lake.require("silver.t").version


@pytest.fixture
def story(engine):
    return Story(engine)
