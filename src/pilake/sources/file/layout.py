"""Where a table starts among the first lines of a file or sheet, and what its columns are called."""

import re
from collections import Counter
from itertools import pairwise

from pilake.pipeline.names import plain_name
from pilake.sources.file.head import YEAR, Head, is_label, kind_of
from pilake.sources.file.reading import NATIVE, Layout, Reading
from pilake.sources.lines import Line

HEAD_LINES = 200


def find_layout(lines: list[Line], reading: Reading) -> Layout | None:
    """None if the lines hold nothing."""
    header = reading.settings.header
    reading.check_width(max((line.extent() for line in lines), default=0))
    if not any(line.filled() for line in lines):
        return None
    if header is not None and header is not False:
        start = next((index for index, line in enumerate(lines) if line.number == header and line.filled()), None)
        if start is None:
            raise reading.refuse("there are no column names here.", "Correct `header`, or leave it out.", header)
        return _with_header(lines, [lines[start]], Head(lines[start:]), reading)
    head = Head(lines)
    top = head.rows[0] if header is False and len(head.rows[0].cells) > 1 else head.first_row()
    headers = [] if header is False else head.header_rows(top)
    if not headers and header is None:
        reading.warn(
            f"line {top.number} looks like data, so there is no header. If it is one, set `header: {top.number}`."
        )
    if len(headers) > 1 and top.cells[0] != headers[1].cells[0]:
        reading.warn(f"lines {top.number} to {headers[-1].number} were taken for one header. If not, set `header`.")
    _mention_titles(lines[: lines.index(headers[0] if headers else top)], reading, sure=bool(head.typed_below(top)))
    return _with_header(lines, headers, head, reading) if headers else _without_header(lines, top, head, reading)


def _mention_titles(lines: list[Line], reading: Reading, *, sure: bool) -> None:
    """In a table of text alone, a header with few names cannot be told from a title."""
    titles = [line for line in lines if line.filled()]
    if titles:
        reading.report.count("title and note lines", len(titles))
    if any((len(line.filled()) if sure else len(line.cells)) > 1 and not is_label(line) for line in titles):
        reading.warn(f"up to line {lines[-1].number}, the text was taken for titles. If it is not, set `header`.")


def _with_header(lines: list[Line], headers: list[Line], head: Head, reading: Reading) -> Layout:
    last = headers[-1]
    reading.found["header"] = str(last.number)
    body = [line for line in head.below(last) if not line.broken]
    width = max(len(line.cells) for line in headers)
    if body and sum(len(line.cells) == head.width for line in body) >= max(2, 0.9 * len(body)):
        width = max(width, head.width)
        if head.width > len(last.cells) and any(line.extent() > len(last.cells) for line in body):
            reading.warn("the rows have more fields than the header has names. Check that the columns line up.")
    written = _joined([[_tidy(cell) for cell in line.cells] + [""] * (width - len(line.cells)) for line in headers])
    if any(kind_of(name) == "number" and not YEAR.fullmatch(name) for name in written) and not reading.settings.header:
        reading.warn(f"line {last.number} was taken for the header. If it is data, set `header: false`.")
    names = _distinct(written)
    unnamed = {name for name, given in zip(names, written, strict=True) if not given}
    needed = max(position for position, name in enumerate(written, 1) if name or position == 1)
    layout = Layout(names, lines.index(last) + 1, last.cells, unnamed, set(head.typed_below(last)), needed)
    _allow_short_rows(layout, body, reading)
    under = body[0] if len(body) > 1 and body[0].number == last.number + 1 else None
    if under and "--" in under.raw and re.fullmatch(r"[-+|,;\s]+", under.raw):  # the rule that SQL shells draw
        layout.start += 1
    elif under and _gives_units(under, head):
        reading.warn(f"line {under.number} was taken for the columns' units, and left out.")
        layout.start += 1
    elif under and not reading.settings.header and head.could_be_header(under, last):
        reading.warn(f"line {under.number} was loaded as a row. If it has the names, set `header: {under.number}`.")
    return layout


def _without_header(lines: list[Line], top: Line, head: Head, reading: Reading) -> Layout:
    reading.found["header"] = "false"
    given = list(reading.settings.columns)
    reach = max(line.extent() for line in head.rows if len(line.cells) == head.width or line is top)
    if all(re.fullmatch(r"column_\d+", name) for name in given):
        given = []
    if given and not reach <= len(given) <= head.width:
        if reading.settings.header is False:
            raise reading.refuse(
                f"the rows have {head.width} fields, and `columns` names {len(given)}.",
                "With `header: false`, list every column in order.",
            )
        given = []
    names = _distinct(given + [""] * (head.width - len(given)))
    return Layout(
        names, lines.index(top), [], set(names[len(given) :]), set(head.typed_below(top)), len(given) or head.width
    )


def _gives_units(line: Line, head: Head) -> bool:
    """As in `;kg;R$` or `-;kg;-`: short words or dashes above numbers, and no word elsewhere."""
    numeric = {position for position, kind in head.typed_below(line).items() if kind == "number"}

    def unlabelled(row: Line) -> bool:
        return all(cell in ("", "-") for position, cell in enumerate(row.cells) if position not in numeric)

    units = [cell for position, cell in enumerate(line.cells) if cell and position in numeric]
    kinds = set(map(kind_of, units))
    if len(numeric) == head.width or not unlabelled(line) or "number" in kinds or any(len(unit) > 12 for unit in units):
        return False
    return "word" in kinds or (set(units) == {"-"} and not any(map(unlabelled, head.below(line))))


def _allow_short_rows(layout: Layout, body: list[Line], reading: Reading) -> None:
    """Excel and others leave out the delimiters after a row's last value. A row cut by a line break looks alike."""
    short = [line for line in body if layout.needed / 2 <= len(line.cells) < layout.needed and line.extent() > 1]
    halves = sum(len(one.cells) + len(other.cells) - 1 == len(layout.names) for one, other in pairwise(body))
    if len(short) >= 3 and len(short) * 10 >= len(body) and halves * 2 < 0.8 * len(short):
        layout.needed = min(len(line.cells) for line in short)
        reading.warn("many rows have fewer fields than the header. Their last columns were left empty.")


def _tidy(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").removeprefix(NATIVE).split())


def _joined(tiers: list[list[str]]) -> list[str]:
    """The lowest tier's names, with their group's name in front where they would repeat."""
    names = tiers[-1]
    for tier in reversed(tiers[:-1]):
        counts, group, joined = Counter(names), "", []
        for above, name in zip(tier, names, strict=True):
            group = above or group
            joined.append(f"{group} {name}".strip() if name and counts[name] > 1 and group != name else name or above)
        names = joined
    return names


def _distinct(written: list[str]) -> list[str]:
    names: dict[str, None] = {}
    taken = {plain_name(name) or name for name in written}
    for position, given in enumerate(written, 1):
        name, number = given or f"column_{position}", 1
        while name in names or (name != given and (plain_name(name) or name) in taken):
            number += 1
            name = f"{given or f'column_{position}'}_{number}"
        names[name] = None
    return list(names)
