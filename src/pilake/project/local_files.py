"""Local files named in a query, read as a pipeline would read them."""

import re
import sys
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from pilake.lake.names import column_names
from pilake.lake.quoting import identifier
from pilake.lake.report import Report
from pilake.lake.session import Session

_FILE = re.compile(r"(?is)([^*?]+\.(?:csv|tsv|txt|xls[xmb]?|ods))(?:#(.+))?")


def attach_files(session: Session, sql: str) -> str:
    """Load each file named as in FROM 'targets.csv' or 'plan.xlsx#Sheet'. Gives the query that reads the loaded rows.

    Other formats, patterns and `read_csv` are left to DuckDB.
    """
    try:
        statements = sqlglot.parse(sql, read="duckdb")
    except (SqlglotError, RecursionError):
        return sql  # DuckDB explains the mistake better.
    tables = [table for statement in statements if statement for table in statement.find_all(exp.Table)]
    named = [table for table in tables if not table.db and isinstance(table.this, exp.Identifier)]
    loaded: dict[str, str] = {}
    for table in sorted(named, key=lambda table: -table.this.meta.get("start", 0)):
        if not (match := _FILE.fullmatch(table.name)) or "start" not in table.this.meta:
            continue
        file, sheet = match.groups()
        if table.name not in loaded:
            loaded[table.name] = f"_file_{len(loaded)}"
            _load(session, loaded[table.name], file, sheet)
        aliased = table.alias or not isinstance(table.parent, exp.From | exp.Join)
        alias = "" if aliased else f" AS {identifier(Path(file).stem)}"
        sql = f"{sql[: table.this.meta['start']]} {loaded[table.name]}{alias} {sql[table.this.meta['end'] + 1 :]}"
    return sql


def _load(session: Session, name: str, file: str, sheet: str | None) -> None:
    from pilake.pipeline.sources.file import ReadSettings
    from pilake.sources.file import read_table

    path = Path(file).expanduser()
    if not path.exists() and (session.lake.workspace.root / path).exists():
        path = session.lake.workspace.root / path
    report = Report(file)
    rows = read_table(path, ReadSettings(sheet=sheet), report=report)
    own = [column for column in rows.column_names if column != "_rescued"]
    session.connection.register(name, rows.rename_columns([*column_names(own), *rows.column_names[len(own) :]]))
    for warning in report.warnings:
        print(f"{file}: {warning}", file=sys.stderr)
