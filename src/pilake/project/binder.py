"""Has DuckDB bind a user's SQL against empty tables, and judges how sure its complaints are."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from pilake.lake.quoting import identifier, literal, qualified
from pilake.lake.session import Session
from pilake.lake.types import widened
from pilake.pipeline.names import stored_column
from pilake.pipeline.projection import expands_values, has_fixed_columns, pivots, spelt_columns
from pilake.pipeline.reach import sql_paths
from pilake.privacy.functions import register_in_duckdb
from pilake.writes.result import define_result

_ABOUT_A_NAME = re.compile(
    r"Referenced (column|table) .* not found|does not have a column named|list not found in FROM|side of join"
    r"|must appear in the GROUP BY clause or be used"
)
# One more column in an input would mend none of these.
_ABOUT_TYPES = re.compile(r"No function matches|Cannot compare values|Cannot mix values")
_ABOUT_THE_QUERY = re.compile(
    r"^(Parser|Catalog) Error|must appear in the GROUP BY clause or must be part|Ambiguous ref"
)


@dataclass(frozen=True)
class Columns:
    """What is known of a table's columns, as they will be after the next run."""

    schema: pa.Schema
    complete: bool  # The table cannot gain another column without a change to a pipeline file.
    typed: bool  # The types are known too.

    @classmethod
    def named(cls, names: list[str]) -> "Columns":
        return cls(pa.schema([(name, pa.string()) for name in names]), complete=True, typed=False)


@dataclass(frozen=True)
class Fault:
    message: str
    line: int  # Within the SQL.
    certain: bool  # No load that is still to come can mend it.


class Binder:
    """It reads no row and opens no file."""

    def __init__(self, session: Session) -> None:
        self._session = session
        session.run("SET enable_external_access = false")
        register_in_duckdb(session.connection, b"This key is never used on a value.")

    def bind(
        self, sql: str, inputs: Mapping[str, Columns | None], *, stored: bool = True
    ) -> tuple[Columns | None, list[Fault]]:
        """Give the columns of a query's result and its faults. None stands for columns that cannot be known.

        A result that is `stored` takes the lake's names and types. Any other, such as a view's, keeps its own.
        """
        known = {name: columns for name, columns in inputs.items() if columns}
        spelt = spelt_columns(sql)
        by_text = Columns.named(list(map(stored_column, spelt)) if stored else spelt) if spelt else None
        if faults := list(self._faults_of_text(sql)):
            return by_text, faults
        if len(known) < len(inputs) or sql_paths([sql]) or pivots(sql):
            return by_text, []
        complete, typed = all(one.complete for one in known.values()), all(one.typed for one in known.values())
        try:
            for name, columns in known.items():
                self._define(name, columns)
            self._session.define("_bound", sql)
            result = define_result(self._session, sql, streams=True) if stored else "_bound"
            schema = widened(None, self._session.schema(result))
        except duckdb.Error as error:
            return by_text, list(_judged(str(error), complete=complete, typed=typed))
        finally:
            for name in known:
                self._session.run(f"DROP VIEW IF EXISTS {qualified(name)}")
        fixed = has_fixed_columns(sql)
        if not (fixed or typed) and expands_values(sql):
            return None, []
        return Columns(schema, fixed or complete, typed and stored), []

    def _define(self, name: str, columns: Columns) -> None:
        """A bare NULL has no type in DuckDB, and so suits nearly every function."""
        untyped = f"SELECT {', '.join(f'NULL AS {identifier(column)}' for column in columns.schema.names)} LIMIT 0"
        self._session.define(name, self._session.scan(None, [], columns.schema) if columns.typed else untyped)

    def _faults_of_text(self, sql: str) -> Iterator[Fault]:
        """The syntax and the functions' names, which need no columns."""
        try:
            self._session.connection.extract_statements(sql)
        except duckdb.ParserException as error:
            yield from _judged(str(error), complete=True, typed=True)
            return
        tree = json.loads(self._session.row(f"SELECT json_serialize_sql({literal(sql)})")[0])
        for name, offset in dict(sorted(_calls(tree), reverse=True)).items():
            try:
                self._session.connection.sql(f"SELECT {identifier(name)}()")
            except duckdb.CatalogException as error:
                yield Fault(_sentence(str(error)), sql.encode()[:offset].count(b"\n") + 1, certain=True)
            except duckdb.Error:  # The function exists, and wants arguments.
                continue


def _calls(tree: object) -> Iterator[tuple[str, int]]:
    """Each function that a parsed query names, with its offset in bytes."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, dict):
            if re.fullmatch(r"\w+", node.get("function_name", "")):
                offset = node.get("query_location", 0)
                yield node["function_name"], offset if offset < 1 << 32 else 0
            nodes.extend(node.values())
        elif isinstance(node, list):
            nodes.extend(node)


def _judged(error: str, *, complete: bool, typed: bool) -> Iterator[Fault]:
    """Without the real types, only a complaint about a name or about the query's own form means anything."""
    if _ABOUT_THE_QUERY.search(error) or (typed and _ABOUT_TYPES.search(error)):
        certain = True
    elif _ABOUT_A_NAME.search(error) or (typed and error.startswith("Binder Error")):
        certain = complete
    else:
        return
    line = re.search(r"\nLINE (\d+):", error)
    yield Fault(_sentence(error), int(line[1]) if line else 1, certain)


def _sentence(error: str) -> str:
    """DuckDB's message on one line, without its excerpt of the query and its list of a function's signatures."""
    text = re.split(r"\n\n|\n\tCandidate functions", error.partition(" Error: ")[2])[0]
    text = " ".join(text.replace("!\n", ". ").replace("Values list", "Table").split()).rstrip("!.")
    return text if text.endswith("?") else f"{text}."
