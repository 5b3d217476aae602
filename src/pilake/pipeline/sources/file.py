"""The keys of `source: file`."""

import codecs
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from pilake.pipeline.base import BronzeSpec, Names, Spec
from pilake.pipeline.placeholders import as_glob

_TYPE_NAMES = {
    "text": "string varchar str",
    "integer": "int bigint long smallint int32 int64",
    "decimal": "numeric money",
    "float": "double real float64",
    "boolean": "bool",
    "date": "",
    "timestamp": "datetime timestamptz",
    "auto": "",
}
_TYPES = {alias: name for name, aliases in _TYPE_NAMES.items() for alias in (name, *aliases.split())}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|", "space": " "}


def _column_type(value: str) -> str:
    text = re.sub(r"\s+", "", value.lower())
    if sized := re.fullmatch(r"(?:decimal|numeric)\((\d{1,9})(?:,(\d{1,9}))?\)", text):
        precision, scale = int(sized[1]), int(sized[2] or 0)
        if not (1 <= precision <= 38 and scale <= precision):
            raise ValueError("a decimal has 1 to 38 digits, and no more places than digits")
        return f"decimal({precision},{scale})"
    if text.startswith(("decimal(", "numeric(")) and not text.endswith(")"):
        raise ValueError('between { and }, put the type in quotes: "decimal(18,2)"')
    if text not in _TYPES:
        raise ValueError(f"the types are {', '.join(_TYPE_NAMES)} and decimal(DIGITS,PLACES)")
    return _TYPES[text]


def _columns(value: Any) -> Any:
    if isinstance(value, list):
        return dict.fromkeys(map(str, value), "auto")
    if isinstance(value, dict):  # YAML reads a column called 2021 as a number
        return {str(name): kind or "auto" for name, kind in value.items()}
    return value


def _encoding(value: str) -> str:
    try:
        name = codecs.lookup({"ansi": "cp1252"}.get(value.lower(), value)).name
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("this is not an encoding; usual ones are utf-8, utf-16, windows-1252 and latin-1") from None
    return name


def _delimiter(value: str) -> str:
    value = _DELIMITERS.get(value.lower(), value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
        raise ValueError('a delimiter is one ASCII character, such as ";", or the word tab')
    return value


def _header(value: int | bool) -> int | bool:
    if value is not False and value < 1:
        raise ValueError("header is a line number from 1, or false")
    return 1 if value is True else value


class ReadSettings(Spec):
    """How to read a file. Whatever is left out is detected."""

    format: Literal["csv", "json", "jsonl", "parquet", "xlsx", "xls", "xlsb", "ods", "raw"] | None = Field(
        default=None, description="`raw` keeps any file byte for byte."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] | None = Field(
        default=None, description="Such as utf-8 or cp1252. Left out: detected."
    )
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        default=None, description="The character between cells. Left out: detected."
    )
    quote: Literal['"', "'", False] | None = Field(default=None, description="false: quotes are ordinary characters.")
    decimal: Literal[",", "."] | None = Field(default=None, description="The decimal mark.")
    dates: Literal["day-first", "month-first"] | None = Field(default=None, description="How to read 01/02/2024.")
    timezone: str | None = Field(default=None, description="The zone of times that name none. UTC by default.")
    nulls: Names = Field(default=[], description="More spellings of a missing value, such as '-9999'.")
    tidy: bool = Field(default=True, description="false: keep spaces around cells, and accents that are split off.")
    header: Annotated[StrictInt | StrictBool, AfterValidator(_header)] | None = Field(
        default=None, description="The line with the column names, from 1, or false."
    )
    sheet: str | StrictInt | None = Field(default=None, description="A sheet's name, or its position from 1.")
    member: str | None = Field(default=None, description="The files to read in a zip archive, such as '*.csv'.")
    records: str | None = Field(default=None, description="Where the records are in a JSON object: data.items.")
    columns: Annotated[
        dict[str, Annotated[str, AfterValidator(_column_type)]],
        BeforeValidator(_columns, json_schema_input_type=dict[str, str | None] | list[str]),
    ] = Field(default={}, description="Types by column name. With no header, it also gives the names in order.")

    @model_validator(mode="after")
    def _known_zone(self) -> "ReadSettings":
        if self.timezone:
            from zoneinfo import ZoneInfo

            try:
                ZoneInfo(self.timezone)
            except (KeyError, ValueError, OSError):
                raise ValueError("timezone is a name such as America/Sao_Paulo") from None
        return self


def _known_types(columns: dict[str, str]) -> dict[str, str]:
    return ReadSettings(columns=columns).columns


FieldTypes = Annotated[dict[str, str], AfterValidator(_known_types)]  # `columns` of a source that reads no file.


class FileSource(ReadSettings, BronzeSpec):
    source: Literal["file"]
    path: str = Field(min_length=1, description="A file, folder or glob in the workspace, or an s3:// or web address.")

    def files(self) -> str:
        return as_glob(self.path)

    def table_files(self) -> str | None:
        return self.files() if self.format != "raw" and self.header is not False else None

    def remembers_files(self) -> bool:
        return True
