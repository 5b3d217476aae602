"""Lets one test build its table with DuckDB, Sail or Spark."""

import io
import re

import pyarrow as pa
import pyarrow.parquet as pq


class Engine:
    def __init__(self, name, project):
        self.name = name
        self.project = project

    def table(self, sql, **keys):
        """A table's block that runs this SQL, which every engine must understand."""
        if self.name == "duckdb":
            return {"sql": sql, **keys}
        pattern = r"\b(?:bronze_all|bronze|silver|gold)\.(\w+)"
        inputs = list(dict.fromkeys(match[0] for match in re.finditer(pattern, sql)))
        job = f"job_{len(list(self.project.root.glob('spark_jobs/*.py')))}.py"
        self.project.write(
            f"spark_jobs/{job}",
            "def transform(spark, **inputs):\n"
            "    for name, frame in inputs.items():\n"
            "        frame.createOrReplaceTempView(name)\n"
            f"    return spark.sql({re.sub(pattern, lambda match: match[1], sql)!r})\n",
        )
        return {"spark_job": job, "inputs": inputs, **keys}


def parquet(rows, schema=None):
    """The bytes of a Parquet file. `rows` are dicts, or tuples in the order of `schema`."""
    schema = pa.schema(schema) if schema else None
    rows = [row if isinstance(row, dict) else dict(zip(schema.names, row, strict=True)) for row in rows]
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, schema), buffer)
    return buffer.getvalue()
