"""What `pilake run --dry-run` prints."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from pilake.cli.output import print_table

if TYPE_CHECKING:
    from pilake.project.dry_run import Preview

_FIGURES = ("added", "changed", "removed", "rejected", "rows after")
_LONGEST_VALUE = 60


def print_previews(previews: "Sequence[Preview]") -> int:
    """Gives the command's exit status."""
    for preview in previews:
        if preview.difference:
            print(f"{preview.report.table}{' (new)' if preview.new else ''}")
            _print_columns(preview)
            _print_rows(preview)
            print()
    if previews:
        print_table(("table", *_FIGURES, ""), map(_summary, previews), right=_FIGURES)
    for preview in previews:
        for warning in preview.report.warnings:
            print(f"Warning: {preview.report.table}: {warning}", file=sys.stderr)
    errors = [preview.error for preview in previews if preview.error]
    for error in errors:
        print(f"Error: {error}", file=sys.stderr)
    print("This was a dry run: no source was read, and nothing was written.")
    return min((error.exit_code for error in errors), default=0)


def _summary(preview: "Preview") -> list[str]:
    report, found = preview.report, preview.difference
    if found is None:
        word = "would fail" if preview.error else "not run" if preview.held_back else "not built"
        return [report.table, *([""] * len(_FIGURES)), word]
    figures = (found.added, found.changed, found.removed, report.rejected, found.rows)
    notes = [f"{name}: {count:,}" for name, count in report.counts.items() if count]
    return [report.table, *(f"{n:,}" for n in figures), ", ".join(notes if found else ["unchanged", *notes])]


def _print_columns(preview: "Preview") -> None:
    found = preview.difference
    assert found is not None
    lists = {
        "columns added": [f"{name} ({kind})" for name, kind in found.new_columns.items()],
        "columns removed": found.lost_columns,
        "types changed": [f"{name} ({old} to {new})" for name, (old, new) in found.new_types.items()],
        "values changed": [f"{name} in {count:,} row(s)" for name, count in found.changed_values.items()],
    }
    for label, items in lists.items():
        if items:
            print(f"  {label}: {', '.join(items)}")


def _print_rows(preview: "Preview") -> None:
    found = preview.difference
    assert found is not None
    if preview.personal:
        print("  Its rows are not shown, because it is made from personal data.")
    rows = {name: [[name, *row.values()] for row in sample.to_pylist()] for name, sample in found.samples.items()}
    if "after" in rows:
        rows["after"] = list(chain.from_iterable(zip(rows.pop("before"), rows["after"], strict=True)))
    for name, some in rows.items():
        print_table(("", *found.samples[name].column_names), ([_short(value) for value in row] for row in some))


def _short(value: object) -> str:
    text = "NULL" if value is None else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
