"""Offers a job its inputs as files. An input is read where it lies, unless its view hides some rows or values."""

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from deltalake import Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from pilake.engines.base import Computation
from pilake.errors import TransientError
from pilake.lake.layout import table_folder
from pilake.lake.parquet import ParquetFiles
from pilake.lake.quoting import qualified
from pilake.lake.selection import Selection
from pilake.lake.snapshot import DataFile
from pilake.lake.store import COPY_BYTES
from pilake.lake.types import conform, widened
from pilake.pipeline.names import argument_names


@dataclass(frozen=True, kw_only=True)
class JobInputs:
    computation: Computation
    work: str  # The job's own folder in the lake.
    address: str  # The lake's address, as the engine spells it.
    sail: bool

    def for_transform(self) -> dict[str, Any]:
        """The schema and the files of each argument."""
        sources = {}
        for name, argument in argument_names(self.computation.step.inputs).items():
            schema, folder, files = self._files(name)
            paths = [f"{self.address}/{folder}/{file.path}" for file in files]
            if not self.sail:
                paths = [re.sub(r"[\[\]{}*?]", r"\\\g<0>", path) for path in paths]  # Spark expands globs.
            sources[argument] = {"schema": json.loads(Schema.from_arrow(schema).to_json()), "files": paths}
        return sources

    def for_script(self, target: str) -> dict[str, str]:
        """A plain script's environment variables."""
        variables = {"source_format": "delta", "target_path": target}
        for name, argument in argument_names(self.computation.step.inputs).items():
            variables[f"source_path_{argument}"] = path = self._delta_table(name)
            variables.setdefault("source_path", path)
        return {**variables, **{name.upper(): value for name, value in variables.items()}}

    def require_files(self) -> None:
        """Call this after the job. Sail reads a file that is not there as one with no rows."""
        for name in self.computation.step.inputs:
            if selection := self._in_place(name):
                snapshot = selection.snapshot
                found = {entry.key for entry in snapshot.store.entries(table_folder(snapshot.name))}
                if lost := sorted(set(map(snapshot.key, selection.files)) - found):
                    raise TransientError(
                        f"{name} has lost its data file {lost[0]}, so nothing was written.",
                        "Try again if an erasure has just rewritten the table. Otherwise put it back from a backup.",
                    )

    def _in_place(self, name: str) -> Selection | None:
        selection = self.computation.unfiltered.get(name)
        usable = selection and selection.whole_files and all(file.size <= COPY_BYTES for file in selection.files)
        return selection if usable else None

    def _delta_table(self, name: str) -> str:
        """A table of the job's own, since the real one may gain a version that has not passed the gate."""
        lake, own = self.computation.session.lake, f"{self.work}/{name}"
        schema, folder, files = self._files(name)
        actions = []
        for file in files:
            path = quote(file.path)
            if folder != own and lake.store.s3 and not self.sail:  # Sail cannot follow a path out of a table's folder.
                path = quote(f"{self.address}/{folder}/{file.path}", safe=":/")
            elif folder != own:
                lake.store.copy(f"{folder}/{file.path}", f"{own}/{file.path}")
            actions.append(AddAction(path, file.size, {}, 0, True, json.dumps({"numRecords": file.rows})))
        with lake.explained(name):
            create_table_with_add_actions(
                lake.store.uri(own), Schema.from_arrow(schema), actions, storage_options=lake.store.delta_options()
            )
        return f"{self.address}/{own}"

    def _files(self, name: str) -> tuple[pa.Schema, str, list[DataFile]]:
        """The schema, folder and files of exactly what an input shows."""
        session = self.computation.session
        if selection := self._in_place(name):
            return selection.snapshot.schema, table_folder(selection.snapshot.name), selection.files
        batches, folder = session.stream(f"FROM {qualified(name)}"), f"{self.work}/{name}"
        schema = widened(None, batches.schema)
        files = ParquetFiles(session.lake.store, folder, self.computation.scratch)
        try:
            for batch in batches:
                files.write(conform(batch, schema, name))
            return schema, folder, files.finish()
        finally:
            files.discard()
