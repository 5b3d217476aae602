"""Starts Sail inside the driver's process, and evens out the differences from Spark that would change a table."""

import functools
import os
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

# It is never stopped, and ends with the process. PySpark calls it on exit, and would go on trying for ten minutes.
_server = functools.cache(SparkConnectServer)


def sail_session(target: str, empty: Path) -> SparkSession:
    """A session that a plain script's own `getOrCreate` finds too."""
    server = _server(ip="127.0.0.1")
    server.start()
    assert server.listening_address
    os.environ.pop("MASTER", None)
    os.environ["SPARK_REMOTE"] = f"sc://127.0.0.1:{server.listening_address[1]}"
    # Under spark-submit a script's own master has no effect either, but Spark Connect would refuse it.
    SparkSession.Builder.master = lambda self, master: self  # type: ignore[method-assign]
    _write_parquet_as_spark_does(target, empty)
    return SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()


def _write_parquet_as_spark_does(target: str, empty: Path) -> None:
    """Sail writes no file for an empty result, and loses NULL in a partition column, so both are dealt with here.

    `empty` becomes a file with the result's columns and no rows. Partition columns are written into the files, as the
    text that Spark would have put in the folders' names.
    """
    from pyspark.sql.connect.dataframe import DataFrame
    from pyspark.sql.connect.readwriter import DataFrameWriter
    from pyspark.sql.pandas.types import to_arrow_schema

    original = DataFrameWriter.save

    def save(
        writer: Any, path: Any = None, format: Any = None, mode: Any = None, partitionBy: Any = None, **options: Any
    ) -> None:
        asked = writer._write
        if str(path).rstrip("/") != target or (format or asked.source or "parquet").lower() != "parquet":
            return original(writer, path, format, mode, partitionBy, **options)
        if partitionBy:
            writer.partitionBy(partitionBy)
        frame: Any = DataFrame(writer._df, writer._spark)
        if keys := sorted(asked.partitioning_cols):
            rest = [frame[f"`{name.replace('`', '``')}`"] for name in frame.drop(*keys).columns]
            frame = frame.select(*rest, *(F.nullif(frame[key].cast("string"), F.lit("")).alias(key) for key in keys))
        original(frame.write, path, "parquet", mode or asked.mode, **{**asked.options, **options})
        pq.write_table(to_arrow_schema(frame.schema, timezone="UTC").empty_table(), empty, store_schema=False)
        return None

    DataFrameWriter.save = save  # type: ignore[method-assign,assignment]
