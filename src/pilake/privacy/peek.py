"""A look at the start of a text file, with no data library."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from pilake.sources.lines import detect_dialect, usual_width
from pilake.tax_ids import is_valid_cpf
from pilake.text import glimpse

HEAD_BYTES = 64 << 10
_CPF = re.compile(r"(?<![\w.])\d{1,3}\.?\d{3}\.?\d{3}-?\d\d(?!\w)")


def head_of(path: Path | str) -> str:
    """Empty for a file that cannot be read."""
    data = b""
    with suppress(OSError, zlib.error), open(path, "rb") as file:
        data = file.read(HEAD_BYTES)
        data = zlib.decompressobj(31).decompress(data, HEAD_BYTES) if data.startswith(b"\x1f\x8b") else data
    return glimpse(data)


def is_cpf(text: str) -> bool:
    text = text.strip().removesuffix(".0")
    return bool(_CPF.fullmatch(text) and is_valid_cpf(int(re.sub(r"\D", "", text))))


def columns_of(head: str) -> dict[str, list[str]]:
    """The filled cells of delimited text or JSON, by column. Good enough for a warning, not for a load."""
    columns: dict[str, list[str]] = {}
    if head.lstrip().startswith(("{", "[")):
        for name, text, number in re.findall(r'"([^"\\]{1,100})"\s*:\s*(?:"([^"\\]*)"|(\d[\d.]*))', head):
            columns.setdefault(name, []).append(text or number)
    elif "\0" not in head and (text := head.lstrip("\r\n")):
        rows = [line.cells for line in detect_dialect(text).split(text, most=500).lines if line.filled()]
        if width := usual_width(list(map(len, rows))):
            header, *body = (row for row in rows if len(row) == width)
            if any(map(is_cpf, header)):  # there is none, and a value must not be shown as a name
                header, body = [f"column_{place + 1}" for place in range(width)], [header, *body]
            columns = {name: [row[place] for row in body] for place, name in enumerate(header)}
    return {name: [cell for cell in cells if cell.strip()] for name, cells in columns.items()}


def mostly_cpfs(cells: list[str]) -> bool:
    """One number in a hundred passes the check by chance, so most must. Masked cells have no say."""
    sample = [cell for cell in cells[:200] if "*" not in cell]
    return bool(sample) and sum(map(is_cpf, sample)) >= 0.6 * len(sample)
