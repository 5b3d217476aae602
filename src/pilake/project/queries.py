"""A user's own SQL over the lake's tables, its views and local files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral

import pyarrow as pa

from pilake.errors import ConfigError
from pilake.lake.catalog import Lake
from pilake.lake.management import at_version
from pilake.lake.query import define_tables
from pilake.lake.quoting import qualified
from pilake.lake.scratch import scratch_folder
from pilake.lake.session import Session
from pilake.pipeline.model import LAYERS
from pilake.pipeline.serving import TIERS
from pilake.pipeline.steps import stored_name
from pilake.privacy.calls import add_functions
from pilake.project.local_files import attach_files
from pilake.workspace import Workspace

_SCHEMAS = (*LAYERS, "bronze_all", *TIERS)


@contextmanager
def streamed(
    workspace: Workspace,
    query: str,
    *,
    parameters: Mapping[str, object] | None = None,
    versions: Mapping[str, int] | None = None,
) -> Iterator[pa.RecordBatchReader]:
    """A query's rows, which can be read until the block ends. `versions` has the tables to read as they once were."""
    lake = Lake(workspace)
    pinned = dict(_pinned(lake, name, version) for name, version in (versions or {}).items())
    with (
        scratch_folder(workspace) as scratch,
        Session(lake, scratch) as session,
        session.explained("The query", show_values=True),
    ):
        define_tables(session, query, pinned)
        add_functions(session, query)
        statements = session.connection.extract_statements(query)
        if not statements:
            raise ConfigError("The query is empty.")
        _check_parameters(statements[-1].named_parameters, parameters or {})
        yield session.stream(attach_files(session, query), parameters)


def whole_table(name: str) -> str:
    """The query for every row of a table or view."""
    if not (isinstance(name, str) and re.fullmatch(rf"(?i)({'|'.join(_SCHEMAS)})\.\w+", name)):
        raise ConfigError(f"{name!r} is not a table's name.", "Write it as LAYER.NAME, such as gold.revenue.")
    return f"SELECT * FROM {qualified(name.lower())}"


def _pinned(lake: Lake, name: str, version: object) -> tuple[str, int]:
    table = stored_name(name.lower())
    if table.partition(".")[0] in TIERS:
        raise ConfigError(f"{name} is a view, and only tables have versions.", "Name a table that it reads.")
    if not isinstance(version, Integral):
        raise ConfigError(f"The version {version!r} is not a whole number.", f"`pilake history {table}` lists them.")
    return table, at_version(lake, table, int(version)).version


def _check_parameters(named: set[str], given: Mapping[str, object]) -> None:
    wanted, passed = set(map(str.lower, named)), set(map(str.lower, given))
    if missing := sorted(wanted - passed):
        raise ConfigError(
            f"The query has no value for ${', $'.join(missing)}.",
            "In Python, give each by its name, as in sql('... WHERE id = $id', id=3).",
        )
    if unused := sorted(passed - wanted):
        raise ConfigError(f"The query has no parameter ${', $'.join(unused)}.", "Use it in the query, or leave it out.")
