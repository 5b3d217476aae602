"""Tells the dataset from a lookup table or a settings file, where there is no frame with the subject to go by.

These are guesses from names and values. They can stop a script, but they never release a column.
"""

import os
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pilake.pipeline.names import plain_name
from pilake.privacy.peek import HEAD_BYTES, columns_of, head_of, is_cpf, mostly_cpfs

_TEMPLATE_CELLS = 200


def is_dataset(path: str, subjects: Sequence[str], *, workbooks: bool = True) -> bool:
    """Whether a file has a subject column or a column of CPFs. In a workbook, a subject column in any sheet counts."""
    head = head_of(path) if os.path.isfile(path) else ""
    columns = columns_of(head)
    named = (cells for name, cells in columns.items() if plain_name(name) in subjects or mostly_cpfs(cells))
    if any(mostly_cpfs(cells) or (len(cells) > 1 and len(columns) > 1) for cells in named):
        return True
    names = [*stored_columns(path), *(_first_cells(path) if workbooks and head.startswith("PK") else ())]
    return any(plain_name(name) in subjects for name in names)


def has_subjects(path: str, subjects: Sequence[str]) -> bool:
    names = [*columns_of(head_of(path)), *stored_columns(path), *_first_cells(path)]
    return set(map(plain_name, names)) >= set(subjects)


def stored_columns(path: str) -> list[str]:
    """The columns of a Parquet or Feather file, or of a folder of Parquet files. Anything else has none."""
    head = head_of(path)
    if not (head.startswith(("PAR1", "ARROW1")) or (os.path.isdir(path) and any(Path(path).rglob("*.parquet")))):
        return []
    from pyarrow.dataset import dataset

    return list(dataset(path, format="feather" if head.startswith("ARROW1") else "parquet").schema.names)


def _first_cells(path: str) -> list[str]:
    """The first texts of a workbook, among which are its headers. A template with no people in it gives none."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as book:
        parts = (name for name in book.namelist() if re.match(r"xl/(sharedStrings|worksheets/\w+)\.xml", name))
        text = "".join(book.open(name).read(HEAD_BYTES).decode(errors="ignore") for name in parts)
        cells = re.findall(r"<[tv](?: [^>]*)?>([^<]+)</[tv]>", text)
        return cells if len(cells) > _TEMPLATE_CELLS or any(is_cpf(cell) or "@" in cell for cell in cells) else []
    return []


def names_people(value: Any, subjects: Sequence[str], depth: int = 0) -> bool:
    """Whether parsed JSON and the like holds records of people."""
    if isinstance(value, dict):
        named = [inner for name, inner in value.items() if plain_name(str(name)) in subjects]
        if any(isinstance(inner, dict | list) or mostly_cpfs([str(inner)]) or "@" in str(inner) for inner in named):
            return True
        value = list(value.values())
    return isinstance(value, list) and depth < 6 and any(names_people(v, subjects, depth + 1) for v in value[:50])
