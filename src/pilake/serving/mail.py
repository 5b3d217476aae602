"""A report as a mail: plain text, HTML that loads nothing, and each table in full as CSV."""

import csv
import io
import math
from datetime import datetime
from decimal import Decimal
from email.message import EmailMessage
from typing import Any

from pilake.pipeline.names import plain_name
from pilake.serving.sections import Section
from pilake.serving.templating import render

SHOWN_ROWS = 50


def compose(title: str, sections: list[Section], now: datetime) -> EmailMessage:
    stamp = f"{now:%Y-%m-%d %H:%M %Z}"
    message = EmailMessage()
    message.set_content("\n\n".join([f"{title}\n{stamp}", *map(_plain, sections)]))
    shown = [_shown(section) for section in sections]
    message.add_alternative(render("report.html", title=title, stamp=stamp, sections=shown), subtype="html")
    names: set[str] = set()
    for number, section in enumerate(sections, 1):
        if section.columns and (len(sections) == 1 or not _is_one_figure(section)):
            name = plain_name(section.title)[:60] or "table"
            name = f"{name}_{number}" if name in names else name
            names.add(name)
            message.add_attachment(_csv(section), maintype="text", subtype="csv", filename=f"{name}.csv")
    return message


def _is_one_figure(section: Section) -> bool:
    return len(section.rows) == len(section.columns) == 1


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool) and math.isfinite(value)


def _text(value: Any) -> str:
    if isinstance(value, Decimal | float) and _is_number(value):
        whole, _, fraction = f"{Decimal(f'{value:.15g}' if isinstance(value, float) else value):,f}".partition(".")
        return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction else whole
    if _is_number(value):
        return f"{value:,}" if abs(value) > 9999 else str(value)  # a year has no separator
    return "" if value is None else str(value)


def _rest(section: Section) -> str:
    if len(section.rows) > SHOWN_ROWS:
        return f"The first {SHOWN_ROWS} of {len(section.rows):,} rows. The attachment has them all."
    return section.note or ("" if section.rows else "No rows.")


def _plain(section: Section) -> str:
    if _is_one_figure(section):
        return f"{section.title}: {_text(section.rows[0][0])}"
    lines = [section.columns, *([_text(value) for value in row] for row in section.rows[:SHOWN_ROWS])]
    return "\n".join([section.title, *(" | ".join(line) for line in lines), _rest(section)]).strip()


def _shown(section: Section) -> dict[str, Any]:
    rows = section.rows[:SHOWN_ROWS]
    lengths = [max(float(row[-1]), 0) if section.bars and _is_number(row[-1]) else 0 for row in rows]
    longest = max(lengths, default=0)
    return {
        "title": section.title,
        "figure": _text(rows[0][0]) if _is_one_figure(section) else None,
        "columns": section.columns,
        "right": [any(_is_number(row[place]) for row in rows) for place in range(len(section.columns))],
        "rows": [[_text(value) for value in row] for row in rows],
        "bars": [round(100 * length / longest) for length in lengths] if longest else [],
        "note": _rest(section),
    }


def _csv(section: Section) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in (section.columns, *section.rows))
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads accents


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return format(value, "f") if isinstance(value, Decimal) else value
