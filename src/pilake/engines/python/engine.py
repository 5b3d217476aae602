"""Hands a Python job its inputs as local files, and writes the rows that it sends back to a folder in the lake."""

import shutil
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from pilake.engines.base import Computation
from pilake.errors import DataError, PilakeError
from pilake.jobs.frames import unpacked
from pilake.jobs.process import Job, messages
from pilake.lake.layout import WORK
from pilake.lake.parquet import ParquetFiles
from pilake.lake.quoting import qualified
from pilake.lake.staged import StagedFile, StagedResult
from pilake.lake.types import conform, describe, storable, widened, wider
from pilake.pipeline.code import PythonJob
from pilake.pipeline.names import argument_names, stored_columns

UNCOMPRESSED_BYTES = 64 << 20  # An input that is stored in less takes little scratch space even without compression.


class PythonEngine:
    @contextmanager
    def compute(self, computation: Computation) -> Iterator[str]:
        store, name = computation.session.lake.store, uuid.uuid4().hex
        store.delete_folder(f"{WORK}/{computation.step.table}")  # A killed run may have left files there.
        work, scratch = f"{WORK}/{computation.step.table}/{name}", computation.scratch / name
        scratch.mkdir(mode=0o700, parents=True)
        try:
            try:
                result = _staged(computation, work, scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            yield result
        finally:
            with suppress(PilakeError, OSError):
                store.delete_folder(work)


def _staged(computation: Computation, work: str, scratch: Path) -> StagedResult:
    """The result has the lake's names and types, so that `overwrite` and `append` only have to move its files."""
    session, table = computation.session, computation.step.table
    store, types = session.lake.store, dict[str, pa.DataType]()
    writer = ParquetFiles(store, work, scratch, staged=True)
    try:
        with closing(_run(computation, scratch)) as sent:
            for _, content in sent:
                rows = unpacked(content)
                rows = rows.rename_columns(stored_columns(rows.column_names))
                _note_types(rows.schema, types, table)
                schema = widened(None, pa.schema([(name, types[name]) for name in rows.column_names]))
                writer.write(conform(rows, schema, table))
        files = writer.finish()
    finally:
        writer.discard()
    if not types:
        raise DataError(
            f"The job of {table} gave no columns.", "For no rows, return an empty frame that has the result's columns."
        )
    footers = [StagedFile.read(store, entry) for entry in sorted(store.entries(work), key=lambda entry: entry.key)]
    return StagedResult(session.scan_folder(work, files, widened(None, pa.schema(types.items()))), footers)


def _run(computation: Computation, scratch: Path) -> Generator[tuple[str, Any], None, None]:
    step, session = computation.step, computation.session
    assert isinstance(step.code, PythonJob)
    job = Job(
        table=step.table,
        path=step.code.path,
        workspace=session.lake.workspace,
        scratch=scratch,
        personal=computation.personal,
        facts=computation.facts or {},
        timeout=step.spec.timeout or step.file.pipeline.timeout,
        memory=step.spec.memory,
        secrets=((computation.setup or {}).get("argument") or "",),
    )
    inputs = {
        argument: _as_file(computation, name, scratch / f"{argument}.arrow")
        for name, argument in argument_names(step.inputs).items()
    }
    return messages(job, "pilake.engines.python.transform", {"inputs": inputs, "setup": computation.setup})


def _as_file(computation: Computation, name: str, path: Path) -> str:
    """The job sees only what the input's view shows, and so nothing that the gate withholds."""
    selection = computation.unfiltered.get(name)
    is_small = selection and sum(file.size for file in selection.files) <= UNCOMPRESSED_BYTES
    batches = computation.session.stream(f"FROM {qualified(name)}")
    schema = widened(None, batches.schema)
    options = pa.ipc.IpcWriteOptions(compression=None if is_small else "lz4", use_threads=False)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema, options=options) as stream:
        for batch in batches:
            stream.write_table(conform(batch, schema, name))
    return str(path)


def _note_types(schema: pa.Schema, types: dict[str, pa.DataType], table: str) -> None:
    """A job may yield several frames, and a library guesses each one's types from that frame's values alone."""
    for column in schema:
        known = types.get(column.name, pa.null())
        if known == pa.null():
            types[column.name] = column.type if column.type == pa.null() else storable(column.type)
        elif column.type != pa.null():
            if not (wide := wider(known, storable(column.type))):
                kinds = f"{describe(known)} in one frame and {describe(storable(column.type))} in another"
                raise DataError(f"The job of {table} gave the column `{column.name}` as {kinds}.", "Give it one type.")
            types[column.name] = wide
