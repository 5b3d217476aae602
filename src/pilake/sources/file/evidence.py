"""What a sample of a column's text says about its type and its conventions."""

import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from pilake.pipeline.names import plain_name
from pilake.sources.cells import says_nothing
from pilake.sources.file.arrays import holds
from pilake.sources.file.dates import SHORT_DATE, Moment, parse_moment
from pilake.sources.file.numbers import Number, parse_number
from pilake.tax_ids import CNPJ_DIGITS, CPF_DIGITS, has_check_digits

BOOLEANS = {"true": True, "false": False, "verdadeiro": True, "falso": False}
# A number with a flag, a footnote or a bound, as in `310 p`, `12*`, `7 (1)` and `<5`.
_FLAGGED = re.compile(r"-?\d[\d.,]*( [a-z]{1,3}| ?\(\w{1,2}\)| ?[*†¹²³]+)|[<>~≤≥] ?\d[\d.,]*")
_MOST_DISTINCT = 1500
_SHAPE = bytes.maketrans(b"12345678", b"99999999")
_CODE = re.compile(
    r"cpf|cnpj|(^|_)(cep|zip|zipcode|postcode|postal|rg|pis|nis|nit|cns|cnh|ncm|cnae|ean|gtin|isbn|renavam|chnfe"
    r"|phone|telephone|telefone|fone|celular|whatsapp|fax|barcode)\d*(_|$)|chave_(de_)?acesso|codigo_(de_)?barras"
)
_MONEY = re.compile(
    r"(^|_)(valor|vl|vlr|preco|price|amount|custo|cost|salario|salary|saldo|balance|receita|revenue|despesa)s?(_|$)"
)
_COUNT = re.compile(r"(^|_)(qt|qtd|qtde|quantidade|count|total|aliquota|aliq|base|pct)(_|$)")
_KEY = re.compile(r"(^|_)(id|cd|cod|codigo|code|ano|year|tipo|type|qt|qtd|count)(_|$)")


@dataclass
class Evidence:
    """Counts are of values, repeats included."""

    numbers: list[tuple[Number, int]] = field(default_factory=list)
    moments: list[tuple[Moment, int]] = field(default_factory=list)
    booleans: int = 0
    words: int = 0  # values that are none of these
    codes: int = 0  # the same, with a digit in them
    flagged: int = 0  # those of the codes that are a number with a flag
    short_dates: bool = False  # every value could be a date such as 1-2-24
    documents: bool = False  # every value is a valid CPF or CNPJ

    def total(self) -> int:
        return self.booleans + self.words + self.codes + sum(count for _, count in [*self.numbers, *self.moments])

    def votes(self) -> Counter[str]:
        """Values that only one decimal mark or date order can read, by that mark or order. `?` counts those that
        each reads differently."""
        votes: Counter[str] = Counter()
        found: list[tuple[Number | Moment, int]] = [*self.numbers, *self.moments]
        for value, count in found:
            if len(value.values) == 1:
                votes[next(iter(value.values))] += count
            elif not value.is_neutral():
                votes["?"] += count
        return votes

    def units(self) -> Counter[str]:
        units: Counter[str] = Counter()
        for number, count in self.numbers:
            units[number.unit] += count
        return units


def gather(texts: pa.Array, *, declared_date: bool = False) -> Evidence:
    evidence = Evidence()
    texts = texts.drop_null()
    spread = [text for text in texts.take(_spread(len(texts), 60)).to_pylist() if not says_nothing(text)]
    dates = sum(bool(parse_moment(text, declared=declared_date)) for text in spread)
    numbers = 0 if declared_date else sum(bool(parse_number(text)) for text in spread)
    flags = sum(text.strip().lower() in BOOLEANS for text in spread)
    evidence.short_dates = bool(spread) and all(
        SHORT_DATE.fullmatch(text) and parse_moment(text, declared=True) for text in spread
    )
    if spread and max(dates, numbers, flags) < len(spread) / 3:
        evidence.words = len(texts)
        return evidence
    by_shape = numbers > dates and not (holds(texts, b"e") or holds(texts, b"E"))
    for text, count in _distinct(_shapes(texts) if by_shape else texts):
        if says_nothing(text):
            continue
        if not declared_date and (number := parse_number(text)):
            evidence.numbers.append((number, count))
        elif moment := parse_moment(text, declared=declared_date):
            evidence.moments.append((moment, count))
        elif text.strip().lower() in BOOLEANS:
            evidence.booleans += count
        elif re.search(r"\d", text) and not re.search(r"[^\W\d]{2} ", text):
            evidence.codes += count
            evidence.flagged += count * bool(_FLAGGED.fullmatch(text.strip()))
        else:
            evidence.words += count
    evidence.documents = bool(spread) and all(map(_is_document, spread))
    return evidence


def _spread(size: int, most: int) -> pa.Array:
    return pa.array(range(0, size, max(1, size // most)), pa.int64())


def _shapes(texts: pa.Array) -> pa.Array:
    """Digits matter to a number's type only as zero or not, which leaves few distinct values to look at."""
    validity, offsets, data = texts.buffers()
    shaped = pa.py_buffer(data.to_pybytes().translate(_SHAPE))
    return pa.Array.from_buffers(pa.string(), len(texts), [validity, offsets, shaped], offset=texts.offset)


def _distinct(texts: pa.Array) -> list[tuple[str, int]]:
    """Each distinct value and its count. Of very many: a spread of them, and one of each length and beginning."""
    counted = texts.value_counts()
    if len(counted) > _MOST_DISTINCT:
        values = counted.field("values")
        lengths = pc.binary_length(values).cast(pa.string()).view(pa.binary())
        kinds = pc.binary_join_element_wise(pc.binary_slice(values.view(pa.binary()), 0, 2), lengths, b"")
        rare = pc.index_in(kinds.unique()[:_MOST_DISTINCT], kinds).cast(pa.int64())
        counted = counted.take(pa.concat_arrays([_spread(len(counted), _MOST_DISTINCT // 2), rare]).unique())
    return list(zip(counted.field("values").to_pylist(), counted.field("counts").to_pylist(), strict=True))


def _is_document(text: str) -> bool:
    is_number = len(text) in (CPF_DIGITS, CNPJ_DIGITS) and text.isascii() and text.isdigit()
    return is_number and bool(has_check_digits(int(text), len(text)))


def names_a_code(name: str) -> bool:
    """Whether digits under this heading identify something, and are not a quantity."""
    words = _words(name)
    return bool(_CODE.search(words)) and not (_MONEY.search(words) or _COUNT.search(words))


def names_a_date(name: str) -> bool:
    return bool(re.search(r"(^|_)(data|dt|date|dia|day|nascimento|vencimento|emissao)(_|$)|_(at|em)$", _words(name)))


def names_money(name: str) -> bool:
    words = _words(name)
    return "R$" in name or (bool(_MONEY.search(words)) and not _KEY.search(words))


def _words(name: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
