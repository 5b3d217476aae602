"""Shows what `pilake add` found in a data file or a connector, and what it wrote."""

import sys
from typing import TYPE_CHECKING, Any

from pilake.cli.output import print_table
from pilake.project.adding import Added
from pilake.units import format_size

if TYPE_CHECKING:
    from pilake.project.adding_streams import AddedStreams


def print_added(added: Added) -> None:
    seen, files = added.preview, added.preview.files
    size = sum(file.size for file in files)
    facts = [("files", files[0].name if len(files) == 1 else f"{len(files):,}, from {files[0].name}")]
    facts += [("size", format_size(size))] if size else []
    facts += [(key, "tab" if value == "\t" else value) for key, value in seen.found.items() if value]
    if seen.rejects:
        facts.append(("unreadable", f"{len(seen.rejects):,} of the first lines, from line {seen.rejects[0].line}"))
    print_table(("detected", ""), facts)
    if added.columns:
        print()
        rows = [(c.name, c.original, c.type, ", ".join(map(_example, c.examples))) for c in added.columns]
        print_table(("column", "in the file", "type", "first values"), rows)
    _print_next(added, f"bronze.{added.name}")


def print_streams(added: "AddedStreams") -> None:
    rows = []
    for stream in added.offered:
        cursor = ".".join(stream.cursor) or ("its own" if stream.incremental else "")
        rows.append((stream.label, cursor, ", ".join(stream.key), *added.tables.get(stream.label, ("left out", ""))))
    print_table(("stream", "cursor", "key", "table", "mode"), rows)
    _print_next(added, next(iter(added.tables.values()))[0])


def _print_next(added: "Added | AddedStreams", table: str) -> None:
    for warning in added.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"\nWrote {added.file.as_posix()}. Next:")
    print(f'  pilake run {added.name}\n  pilake sql "SELECT * FROM {table} LIMIT 10"')


def _example(value: Any) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= 26 else f"{text[:25]}…"
