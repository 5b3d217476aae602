"""What the terminal shows. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import typer

from pilake.project import Report

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if terminal else 100_000)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], *, right: Iterable[str] = ()) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    numeric = set(right)
    for header in headers:
        table.add_column(printable(header), justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


def printable(value: Any) -> str:
    return "" if value is None else re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], str(value))


def require_yes(yes: bool, would: str) -> None:
    """A destructive command says what it would do, and stops there without --yes."""
    if not yes:
        print(f"{would}\nNothing was changed. Add --yes to do it.")
        raise typer.Exit(2)


@contextmanager
def progress_bars(reports: Iterable[Report]) -> Iterator[None]:
    """A bar for each table while it is written, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[rows]}"), TimeElapsedColumn())
    with Progress(*columns, console=console(stderr=True), transient=True) as progress:
        bars: dict[str, TaskID] = {}

        def show(report: Report, done: float, total: float | None) -> None:
            if report.table not in bars:
                bars[report.table] = progress.add_task(report.table, total=None, rows="")
            progress.update(bars[report.table], completed=done, total=total, rows=f"{report.read:,} rows")

        for report in reports:
            report.on_progress = partial(show, report)
        yield


def print_summary(reports: Sequence[Report], outcomes: dict[str, str]) -> None:
    """`outcomes` has a word for each table that did not succeed."""
    figures = ("read", "written", "rejected", "rescued")
    rows = [
        (
            r.table,
            *(f"{getattr(r, name):,}" for name in figures),
            f"{r.seconds:.1f}",
            outcomes.get(r.table) or _notes(r),
        )
        for r in reports
    ]
    print_table(("table", *figures, "seconds", ""), rows, right=(*figures, "seconds"))
    for report in reports:
        for warning in report.warnings:
            print(f"Warning: {report.table}: {warning}", file=sys.stderr)


def _notes(report: Report) -> str:
    if report.skipped:
        return f"unchanged, skipped: {report.skipped}"
    counts = [f"{name}: {count:,}" for name, count in report.counts.items() if count or report.changed]
    return ", ".join(counts if report.changed else ["unchanged", *counts])
