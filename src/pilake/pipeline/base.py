"""Field types and base classes that the parts of a pipeline file share."""

import re
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from pilake.units import DURATION, parse_seconds

CONNECTION_FIELD = r"\$\{(host|port|login|password|schema)\}"
IMAGE = r"^[A-Za-z0-9][\w./:@-]*$"
_LONGEST = timedelta(days=36_500)


def parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    seconds = parse_seconds(str(value))
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"a duration is at most {_LONGEST.days} days")
    return timedelta(seconds=seconds)


def with_fields(text: str, connection: object) -> str:
    """The text with a connection's fields in place of ${host} and the like."""
    return re.sub(CONNECTION_FIELD, lambda match: str(getattr(connection, match[1]) or ""), text)


def _name(value: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,99}", value):
        raise ValueError("a name is up to 100 lower-case letters, digits and underscores, and starts with a letter")
    return value


def _share(value: Any) -> Any:
    text = str(value).strip()
    with suppress(ValueError):
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 <= share <= 1:
            return share
    raise ValueError("write a share from 0% to 100%, such as 20%")


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("it must be more than zero")
    return duration


def _job_file(value: str) -> str:
    value = value.replace("\\", "/")
    if not value.endswith(".py") or re.search(r"^/|:|\0|(^|/)\.\./", value):
        raise ValueError("name a .py file within python_jobs/, such as scores.py")
    return value.removeprefix("python_jobs/")


def _zone(value: str) -> str:
    try:
        ZoneInfo(value)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"'{value}' is not a time zone: write one such as America/Sao_Paulo") from None
    return value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Duration = Annotated[
    timedelta, BeforeValidator(parse_duration), WithJsonSchema({"type": "string", "pattern": f"^{DURATION}$"})
]
Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
Share = Annotated[float, BeforeValidator(_share, json_schema_input_type=float | str)]
JobFile = Annotated[str, AfterValidator(_job_file)]
Memory = Annotated[str, Field(pattern=r"^[1-9]\d*[mMgG]$")]
TimeZone = Annotated[str, AfterValidator(_zone)]
Mode = Literal["overwrite", "append", "incremental", "replace"]
When = Literal["changed", "always"]


class Spec(BaseModel):
    """A block of a pipeline file. Unknown keys are mistakes."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


class TableSpec(Spec):
    description: str = Field(default="", description="Shown in Airflow and on the Lake page.")
    column_descriptions: dict[str, str] = Field(default={}, description="For the Lake page and the Delta metadata.")
    preview: bool | None = Field(
        default=None, description="Whether the Lake page shows a few rows. Left out: in silver and gold only."
    )
    stacks: Names = Field(default=[], description="Stacks that must be up while this table is written.")
    timeout: Duration | None = Field(default=None, description="Replaces the pipeline's timeout for this table.")

    def needed_stacks(self) -> list[str]:
        """A name may come twice. `Step.stacks` has each once."""
        return list(self.stacks)

    def code_files(self) -> list[str]:
        """Files that it names, from the workspace, and that workers and backups need wherever they lie."""
        return []


class Personal(Spec):
    subject: Names = Field(min_length=1, description="The column, or columns, that identify the person.")
    columns: Names = Field(default=[], description="The columns that hold personal data.")
    not_personal: Names = Field(default=[], description="Columns that appeared later and hold no personal data.")


class BronzeSpec(TableSpec):
    """What every source has. A subclass fixes `source` and adds its own keys, and `pilake.sources.SOURCE` reads it."""

    source: str
    mode: Mode = Field(default="overwrite", description="What a run loads, and which loads bronze.NAME shows.")
    key: Names = Field(default=[], description="Readers see the newest row of each key.")
    newest_by: str | None = Field(default=None, description="The column that says which row of a key is newest.")
    deletes: Literal["detect"] | None = Field(default=None, description="Compare the keys with the source's each run.")
    max_deletes: Share = Field(default=0.5, ge=0, le=1, description="The share of keys that one load may delete.")
    renamed: dict[str, str] = Field(
        default={}, description="A column's new name, and the column that it goes on filling."
    )
    dropped: Names = Field(default=[], description="Columns that the source has lost for good.")
    personal: Personal | None = Field(
        default=None, description="Declares personal data, which only a table with a `purpose` may read."
    )
    keep: Duration | None = Field(default=None, description="Upkeep removes loads older than this.")
    freshness: PositiveDuration | None = Field(
        default=None, description="No new rows for this long is a warning and a notice."
    )

    @model_validator(mode="after")
    def _keyed_settings(self) -> Self:
        if self.newest_by and not self.key:
            raise ValueError("`newest_by` chooses among the rows of one key, so it needs `key`")
        if self.deletes and not self.lists_keys():
            raise ValueError("`deletes: detect` works for databases and MongoDB. Here, use mode: overwrite")
        if self.deletes and (self.newest_by or not (self.key and self.mode == "incremental")):
            raise ValueError("`deletes: detect` needs mode: incremental and `key`, and goes without `newest_by`")
        return self

    def lists_keys(self) -> bool:
        """Whether its source can list the keys that it holds, for `deletes: detect`."""
        return False

    def suffixes(self) -> tuple[str, ...]:
        """What is added to the source's name to name each of its tables. The first is the main table."""
        return ("",)

    def parts(self) -> dict[str, Self]:
        """For a source that fills several independent tables in one pass: each one's suffix and own settings."""
        return {}

    def order_within_load(self) -> str | None:
        """The column that orders the rows of one key within a load."""
        return None

    def files(self) -> str | None:
        """The path or glob of the files that it reads, if it reads files."""
        return None

    def table_files(self) -> str | None:
        """The same, if each file holds a table with a header."""
        return None

    def link(self) -> str | None:
        """The column that ties each row of its side tables to a row of the main table."""
        return None

    def verbatim_columns(self) -> tuple[str, ...]:
        """The columns that keep raw input, and so may repeat the value of any other column."""
        return ("_rescued",)

    def remembers_files(self) -> bool:
        """Whether its state lists each loaded file with a digest, so that a repeated run adds nothing by itself."""
        return False
