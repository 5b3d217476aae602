"""Finds the files of a job's result, and gives SQL for their rows."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from pilake.engines.base import Computation
from pilake.errors import PilakeError
from pilake.lake.layout import LOG
from pilake.lake.quoting import escaped, literal
from pilake.lake.session import Session
from pilake.lake.staged import StagedFile, StagedResult, has_columns
from pilake.lake.store import Entry


def result_sql(computation: Computation, folder: str, empty: Path) -> str:
    """`empty` is a local file with no rows, if the engine has left one to stand for a result that has no files."""
    session = computation.session
    entries = sorted(session.lake.store.entries(folder), key=lambda entry: entry.key)
    if any(entry.key.startswith(f"{folder}/{LOG}/") for entry in entries):
        with session.lake.explained(computation.step.table):
            return _delta_sql(session, folder, entries)
    files = [entry for entry in entries if _is_committed(entry.key.removeprefix(f"{folder}/"))]
    if any("=" in entry.key.removeprefix(folder) for entry in files):
        return _parquet_sql(session, files, partitioned=True)
    if files:
        return _staged(session, _footers(session, files))
    if empty.exists():
        return f"FROM read_parquet({literal(escaped(str(empty)))}, hive_partitioning = false)"
    raise PilakeError(
        f"spark_jobs/{computation.step.spec.spark_job} wrote no Delta or Parquet table to target_path.",
        "Write the result there, or define transform(spark, **inputs) and return it.",
    )


def _is_committed(path: str) -> bool:
    """Each attempt at a task writes below `_temporary`. The driver moves out the files of one attempt for each task."""
    return path.endswith(".parquet") and "_temporary" not in path.split("/")


def _delta_sql(session: Session, folder: str, entries: list[Entry]) -> str:
    """Failed attempts and earlier versions leave files in a Delta table's folder, so only its log says which count."""
    store = session.lake.store
    table = DeltaTable(store.uri(folder), storage_options=store.delta_options())
    if table.protocol().min_reader_version == 1 and not table.metadata().partition_columns:
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
        named = {f"{folder}/{unquote(path)}" for path in actions["path"].to_pylist()} if actions.num_rows else set()
        files = _footers(session, [entry for entry in entries if entry.key in named])
        schema = pa.schema(table.schema().to_arrow())
        if files and len(files) == len(named) and all(has_columns(file, schema) for file in files):
            return _staged(session, files)
    session.connection.register("_spark_result", pa.RecordBatchReader.from_stream(table.scan()))
    return "FROM _spark_result"


def _footers(session: Session, entries: list[Entry]) -> list[StagedFile]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(partial(StagedFile.read, session.lake.store), entries))


def _staged(session: Session, files: list[StagedFile]) -> StagedResult:
    sql = _parquet_sql(session, [file.entry for file in files], partitioned=False)
    return StagedResult(sql, [file for file in files if file.footer.num_rows])


def _parquet_sql(session: Session, files: list[Entry], *, partitioned: bool) -> str:
    paths = ", ".join(literal(session.location(entry.key, entry.size)) for entry in files)
    return f"FROM read_parquet([{paths}], hive_partitioning = {partitioned}, hive_types_autocast = false)"
