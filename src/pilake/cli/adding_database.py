"""Shows what `pilake add --connection` found in a database, and what it wrote."""

import sys

from pilake.cli.output import print_table
from pilake.project.adding_database import AddedDatabase


def print_database(added: AddedDatabase) -> None:
    rows = [
        (
            f"bronze.{table.name}",
            table.label,
            table.block.get("mode", "overwrite"),
            ", ".join(table.block.get("key", [])),
            table.block.get("cursor", ""),
        )
        for table in added.tables
    ]
    print_table(("table", "from", "mode", "key", "cursor"), rows)
    if added.left_out:
        print()
        print_table(("left out", "why"), list(added.left_out.items()))
    for warning in added.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"\nWrote {added.file.as_posix()}, whose comments say what each choice misses. Next:")
    print(f'  pilake run {added.name}\n  pilake sql "SELECT * FROM bronze.{added.tables[0].name} LIMIT 10"')
