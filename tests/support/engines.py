"""Lets one test build its table with DuckDB, Sail, Spark or a Python job."""

import io
import re

import pyarrow as pa
import pyarrow.parquet as pq

# DuckDB stands for the user's own code. Its result goes back as a pandas frame, the form that loses types most easily.
_PYTHON_JOB = """
import duckdb
import pyarrow as pa
from pilake.jobs.frames import to_pandas

def transform(run, **inputs: pa.Table):
    sql = duckdb.connect(config=dict(threads=1))
    sql.execute("SET TimeZone = 'UTC'")
    for name, rows in inputs.items():
        sql.register(name, rows)
    for name, call in [{functions}]:
        kind = "BOOLEAN" if name.startswith("is") else "VARCHAR"
        sql.create_function(name, call, ["VARCHAR"], kind, type="arrow", null_handling="special")
    return to_pandas(sql.sql({sql!r}).to_arrow_table(), exact_nested=True)
"""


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
        job = f"job_{len(list(self.project.root.glob('*_jobs/*.py')))}.py"
        sql = re.sub(pattern, lambda match: match[1], sql)
        if self.name == "python":
            called = set(re.findall(r"\b(pseudonym|\w+_cpf)\(", sql))
            functions = ", ".join(f"({name!r}, lambda values: run.{name}(values))" for name in sorted(called))
            self.project.write(f"python_jobs/{job}", _PYTHON_JOB.format(sql=sql, functions=functions))
            return {"python_job": job, "inputs": inputs, **keys}
        self.project.write(
            f"spark_jobs/{job}",
            "def transform(spark, **inputs):\n"
            "    for name, frame in inputs.items():\n"
            "        frame.createOrReplaceTempView(name)\n"
            f"    return spark.sql({sql!r})\n",
        )
        return {"spark_job": job, "inputs": inputs, **keys}


def parquet(rows, schema=None):
    """The bytes of a Parquet file. `rows` are dicts, or tuples in the order of `schema`."""
    schema = pa.schema(schema) if schema else None
    rows = [row if isinstance(row, dict) else dict(zip(schema.names, row, strict=True)) for row in rows]
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, schema), buffer)
    return buffer.getvalue()
