"""Writes a table's files again with other types. At reader version 1, Delta has no other way to change a type."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from pilake.lake.layout import table_folder
from pilake.lake.quoting import identifier, literal, sql_type
from pilake.lake.session import Session
from pilake.lake.snapshot import DataFile
from pilake.lake.types import related, wider, with_types
from pilake.lake.writing import TableWriter


def changes_value(name: str, own: pa.DataType, kind: pa.DataType) -> str:
    """SQL that is true if a column's value cannot be held in another type. Text is never read as a number here."""
    column = identifier(name)
    if kind == pa.string():
        return "false"
    if not (related(own, kind) or wider(own, kind)) or pa.types.is_struct(own):
        return f"{column} NOTNULL"
    return f"TRY_CAST(TRY_CAST({column} AS {sql_type(kind)}) AS {sql_type(own)}) IS DISTINCT FROM {column}"


def retyped_files(
    session: Session,
    writer: TableWriter,
    table: str,
    files: Sequence[DataFile],
    schema: pa.Schema,
    types: Mapping[str, pa.DataType],
) -> list[DataFile]:
    """New files with the same rows in the same order. A value that its new type would change goes to `_rescued`."""
    tests = {
        name: changes_value(name, schema.field(name).type, kind) for name, kind in types.items() if name in schema.names
    }
    values = [
        f"if({test}, NULL, TRY_CAST({identifier(name)} AS {sql_type(types[name])})) AS {identifier(name)}"
        for name, test in tests.items()
    ]
    if "_rescued" in schema.names and tests:
        pairs = ", ".join(
            f"{literal(name)}, if({test}, {identifier(name)}::VARCHAR, NULL)" for name, test in tests.items()
        )
        both = f"json_merge_patch(coalesce(_rescued, '{{}}'), json_merge_patch('{{}}', json_object({pairs})))::VARCHAR"
        values.append(f"if({' OR '.join(f'({test})' for test in tests.values())}, {both}, _rescued) AS _rescued")
    replaced = f"REPLACE ({', '.join(values)})" if values else ""
    scans = (session.scan_folder(table_folder(table), [file], schema) for file in files)
    batches = (batch for scan in scans for batch in session.stream(f"SELECT * {replaced} FROM ({scan})"))
    return writer.write(table, with_types(schema, types), batches)
