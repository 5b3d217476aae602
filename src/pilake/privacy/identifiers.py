"""One identity for every spelling of an identifier.

A number, a CPF included, is its value, so punctuation and lost leading zeros do not matter. Other text is a digest.
"""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.tax_ids import CPF_LIMIT, is_valid_cpf

MISSING, UNUSABLE, NUMBER, TEXT, EMAIL, PSEUDONYM = range(6)
PSEUDONYM_PATTERN = r"p_[0-9a-f]{32}"
LONG_NUMBER = 10**8  # a smaller number says too little to be taken for a CPF on its own

_NOTHING = {"", "-", "nan", "null", "none", "na", "n/a", "<na>"}
_GROUPED = re.compile(
    r"\d{1,3}[. ]?\d{3}[. ]?\d{3} ?[-/ ]? ?\d{2}"  # a CPF
    r"|\d{1,3}\.\d{3}\.\d{3}\.\d{2}"
    r"|\d{1,3}([.,]\d{3}){3}"  # with a spreadsheet's thousands marks
    r"|(\d{1,3}\.)?\d{1,3}-\d{2}(?<=\.\d{3}-\d{2})"  # with whole groups of zeros lost
    r"|\d{1,2}\.\d{3}\.\d{3}/\d{4}-\d{2}"  # a CNPJ
)
_MASKED = re.compile(r".*[*#•●?].*|[\d.\-/ ]*[xX_]{2}[\d.\-/ xX_]*", re.DOTALL)
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+?(\d{1,2})")
_LAYOUT = "000.000.000-00"
_CHUNK = 1 << 15  # rows that stay in the processor's cache


@dataclass(frozen=True)
class Identities:
    kinds: np.ndarray
    blocks: np.ndarray  # 16 bytes for each value, as two little-endian words; a number is the first word

    @property
    def usable(self) -> np.ndarray:
        return self.kinds >= NUMBER

    @property
    def numbers(self) -> np.ndarray:
        """Zero for what is not a number."""
        return np.where(self.kinds == NUMBER, self.blocks[:, 0], 0).astype(np.int64)

    def is_cpf(self) -> np.ndarray:
        return is_valid_cpf(self.numbers)

    def is_bad_cpf(self) -> np.ndarray:
        """Numbers as long as a CPF whose check digits are wrong."""
        numbers = self.numbers
        return (numbers >= LONG_NUMBER) & (numbers < CPF_LIMIT) & ~is_valid_cpf(numbers)

    def take(self, rows: np.ndarray) -> "Identities":
        return Identities(self.kinds[rows], self.blocks[rows])


def canonical(text: str) -> tuple[int, int | str]:
    """The kind of one identifier, and its value without the accidents of its spelling."""
    text = unicodedata.normalize("NFKC", text).strip(" \t\r\n\ufeff\u200b'\"=")
    if text.lower() in _NOTHING:
        return MISSING, 0
    number = _number(re.sub("[\u2010-\u2015\u2212]", "-", text))
    if number is not None:
        return (NUMBER, number) if number else (UNUSABLE, 0)
    if _MASKED.fullmatch(text):
        return UNUSABLE, 0
    if re.fullmatch(PSEUDONYM_PATTERN, text):
        return PSEUDONYM, text
    if "@" in text:
        return EMAIL, text.lower()
    return TEXT, text.lower() if re.fullmatch(r"[0-9A-Fa-f-]{36}", text) else text


def _number(text: str) -> int | None:
    """Zero for a number that has lost digits."""
    if not text.isascii() or len(text) > 30:
        return None
    if whole := re.fullmatch(r"0*(\d{1,18})([.,]0{1,2}|(?<=\d{4})[.,]0+)?", text):
        return int(whole[1])
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if short := _SCIENTIFIC.fullmatch(text):
        digits = short[1] + (short[2] or "")
        return int(digits) if len(digits) == int(short[3]) + 1 <= 18 else 0
    return None


def identify(values: Any) -> Identities:
    """An Arrow column of any type. The usual spellings are read a column at a time, and the rest one by one."""
    found = Identities(np.zeros(len(values), np.uint8), np.zeros((len(values), 2), "<u8"))
    start = 0
    for chunk in values.chunks if isinstance(values, pa.ChunkedArray) else [values]:
        for offset in range(0, len(chunk), _CHUNK):
            part = chunk.slice(offset, _CHUNK)
            _fill(part, found.kinds[start : start + len(part)], found.blocks[start : start + len(part)])
            start += len(part)
    return found


def as_text(values: Any) -> Any:
    """Any column as strings. Binary values are only searched, so each of their bytes becomes one character."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    try:
        return values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        texts = [v.decode("latin-1") if isinstance(v, bytes) else v and str(v) for v in values.to_pylist()]
        return pa.array([text or None for text in texts], pa.large_string())


def _fill(values: pa.Array, kinds: np.ndarray, blocks: np.ndarray) -> None:
    if pa.types.is_floating(values.type) or pa.types.is_signed_integer(values.type):
        present = values.is_valid().to_numpy(zero_copy_only=False)
        raw = values.fill_null(0).to_numpy()
        exact = 2 ** (np.finfo(raw.dtype).nmant + 1) if raw.dtype.kind == "f" else 10**18
        whole = (raw > 0) & (raw < exact) & (raw == np.floor(raw) if raw.dtype.kind == "f" else True)
        kinds[:] = np.where(whole, NUMBER, np.where(present & (raw == raw), UNUSABLE, MISSING))
        blocks[whole, 0] = raw[whole]
        return
    text = as_text(values).fill_null("")
    lengths = pc.binary_length(text).to_numpy()
    if (rows := np.flatnonzero(lengths == len(_LAYOUT))).size:
        blocks[rows, 0] = _punctuated(text if rows.size == len(text) else text.take(rows))
    if not blocks[:, 0].all():
        plain = pc.ascii_is_decimal(text).to_numpy(zero_copy_only=False) & (lengths <= 18)
        blocks[plain, 0] = text.filter(plain).cast(pa.uint64()).to_numpy()
    kinds[:] = (blocks[:, 0] != 0) * NUMBER
    if (rows := np.flatnonzero((kinds == MISSING) & (lengths > 0))).size:
        distinct = text.take(rows).dictionary_encode()
        each = [_one(value) for value in distinct.dictionary.to_pylist()]
        order = distinct.indices.to_numpy()
        kinds[rows] = np.array([kind for kind, _ in each], np.uint8)[order]
        blocks[rows] = np.frombuffer(b"".join(block for _, block in each), "<u8").reshape(-1, 2)[order]


def _punctuated(text: pa.Array) -> np.ndarray:
    """The values of strings as long as 000.000.000-00, or zero where they are not of that form."""
    _, offsets, data = text.buffers()
    first = int(np.frombuffer(offsets, np.int64)[text.offset])
    letters = np.frombuffer(data, np.uint8, len(text) * len(_LAYOUT), first).reshape(len(text), -1).T.copy()
    numbers, fits = np.zeros(len(text), np.uint64), np.ones(len(text), bool)
    for column, expected in zip(letters, _LAYOUT, strict=True):
        if expected == "0":
            column -= ord("0")
            fits &= column <= 9
            numbers *= 10
            numbers += column
        else:
            fits &= column == ord(expected)
    return numbers * fits


def _one(text: str) -> tuple[int, bytes]:
    kind, value = canonical(text)
    if isinstance(value, int):
        return kind, value.to_bytes(16, "little")
    if kind == PSEUDONYM:
        return kind, bytes.fromhex(value[2:])
    return kind, hashlib.sha256(value.encode()).digest()[:16]


def looks_like_cpfs(values: Any) -> bool:
    """By a sample. One number in a hundred passes the check by chance, so most must."""
    if pa.types.is_nested(values.type) or pa.types.is_temporal(values.type) or pa.types.is_boolean(values.type):
        return False
    sample = identify(values.slice(0, 5000).drop_null().slice(0, 200))
    good = sample.is_cpf() & (sample.numbers >= LONG_NUMBER)
    return bool(good.any() and good.sum() >= 0.6 * sample.usable.sum())
