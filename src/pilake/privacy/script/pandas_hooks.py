"""Replaces pandas' readers with ones that screen what they return, and its writers with ones that note their output."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import pandas as pd

from pilake.pipeline.names import plain_name
from pilake.privacy.script.call_arguments import appends_to, by_keyword, path_in, query_in
from pilake.privacy.script.deferred_options import DeferredOptions
from pilake.privacy.script.file_lineage import FileLineage
from pilake.privacy.script.outputs import Outputs
from pilake.privacy.script.screening import Source, mark_screened, screen
from pilake.privacy.script.script_gate import ScriptGate
from pilake.privacy.script.trust import is_trusted, trusted, trusting

_WRITTEN_FORMATS = ("csv", "parquet", "json", "excel", "feather", "pickle", "orc", "xml", "stata", "sql")


class PandasHooks:
    def __init__(self, gate: ScriptGate, outputs: Outputs) -> None:
        self._gate, self._outputs = gate, outputs
        self._declared = [*gate.subjects, *(gate.personal or ())]

    def install(self) -> None:
        readers = {name: getattr(pd, name) for name in dir(pd) if name.startswith("read_")}
        for name, reader in readers.items():
            guarded = self._wrap_reader(reader)
            for module in (pd, sys.modules[reader.__module__]):
                setattr(module, name, guarded)
        pd.ExcelFile.parse = self._wrap_reader(pd.ExcelFile.parse)
        pd.ExcelFile.__init__ = trusting(pd.ExcelFile.__init__)
        for name in (f"to_{form}" for form in _WRITTEN_FORMATS):
            setattr(pd.DataFrame, name, self._wrap_writer(getattr(pd.DataFrame, name)))

    def _wrap_reader(self, reader: Callable[..., Any]) -> Callable[..., Any]:
        source_of = self._query_source if reader.__name__.startswith("read_sql") else self._file_source

        @functools.wraps(reader)
        def read(*args: Any, **options: Any) -> Any:
            if is_trusted():  # One reader is calling another.
                return reader(*args, **options)
            args, options = by_keyword(reader, args, options)
            with trusted():
                source = source_of(reader, args, options)
                value = reader(*args, **options)
            return screen(self._gate, value, source) if source else mark_screened(value)

        return read

    def _file_source(self, reader: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Source | None:
        """Returns None for a file that the script itself has written. It may change `options`."""
        path = path_in(args, options)
        if self._outputs.has_file(path):
            return None
        path = path if path and os.path.exists(path) else None
        deferred = DeferredOptions(options, self._gate.subjects, path)
        lineage = FileLineage(reader, args, options, path)
        if self._gate.permit.filters:
            lineage.read_header(names_are_seen=not deferred.may_hide_subject)
        return Source(
            lambda frame, sheet: lineage.of(frame, sheet, self._declared, deferred.seen_names), path, deferred
        )

    def _query_source(
        self, reader: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Source | None:
        """Returns None for a query of tables that the script itself has written."""
        from pilake.privacy.script.sql_lineage import SqlLineage

        query, connection = query_in(args, options)
        lineage = SqlLineage(
            query, connection, is_table=reader.__name__ == "read_sql_table", schema=options.get("schema")
        )
        if self._outputs.has_tables(lineage.table_names, connection):
            return None
        if self._gate.permit.filters:
            lineage.trace(self._gate.subjects)
        names = (plain_name(name.rpartition(".")[2]) for name in lineage.table_names)
        is_dataset = self._gate.permit.dataset in names or lineage.selects_any(self._declared)
        return Source(lambda frame, _: lineage.of(frame), is_dataset_table=is_dataset)

    def _wrap_writer(self, writer: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(writer)
        def write(frame: pd.DataFrame, *args: Any, **options: Any) -> Any:
            path = None if writer.__name__ == "to_sql" else path_in(args, options)
            appends = path and appends_to(path, args, options)
            with trusted():
                result = writer(frame, *args, **options)
            if path and not appends:
                self._outputs.add_file(path)
            elif writer.__name__ == "to_sql" and options.get("if_exists") != "append" and len(args) < 3:
                table, connection = query_in(args, options)
                self._outputs.add_table(".".join(filter(None, (options.get("schema"), table))), connection)
            return result

        return write
