"""SQL Server and Oracle, which cannot be installed. A scripted session answers as their drivers' sources say.

This checks what Pilake makes of those answers, and not that a server accepts its SQL.
"""

from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest
import sqlalchemy as sa

from pilake.connections import parse_connection
from pilake.errors import ConfigError, TransientError
from pilake.lake.types import TIMESTAMP
from pilake.sources.records import Records
from pilake.sources.sql.oracle import Oracle
from pilake.sources.sql.sqlserver import SqlServer


def scripted(kind, description, rows, described=()):
    class Scripted(kind):
        def __init__(self):
            self.connection = parse_connection("erp", "any://me:pw@127.0.0.1/erp")

        def _execute(self, sql, params=None):
            answer = [described if "sp_describe" in sql else [] if "1 = 0" in sql else rows, []]
            cursor = SimpleNamespace(description=description)
            return SimpleNamespace(cursor=cursor, returns_rows=True, fetchmany=lambda _: answer and answer.pop(0))

    return Scripted()


def first_types(database):
    scan = database.scan_of(table="orders", query=None)
    [batch] = database.batches(scan)
    return batch.rows(Records({}, scan.hints()), "erp/orders").data.schema.types


def test_oracle_types_come_from_the_description_and_not_from_the_first_rows():
    columns = [
        ("NUMBER", 0, -127, 19, pa.decimal128(38, 9)),  # SQLAlchemy gives int for a whole value.
        ("NUMBER", None, None, None, pa.decimal128(38, 9)),
        ("NUMBER", 9, 0, 1, pa.int64()),
        ("NUMBER", 7, 2, Decimal(1), pa.decimal128(7, 2)),
        ("NUMBER", 126, -127, None, pa.float64()),
        ("DATE", None, None, None, TIMESTAMP),
        ("TIMESTAMP_TZ", 0, 6, datetime(2024, 5, 1), TIMESTAMP),
        ("RAW", None, None, None, pa.binary()),
        ("BINARY_DOUBLE", 126, 0, None, pa.float64()),
    ]
    description = [
        (f"C{number}", SimpleNamespace(name=f"DB_TYPE_{name}"), None, None, digits, scale, True)
        for number, (name, digits, scale, _, _) in enumerate(columns)
    ]
    database = scripted(Oracle, description, [[column[3] for column in columns]])
    assert first_types(database) == [column[4] for column in columns]


def test_sql_server_types_come_from_the_server_and_not_from_the_first_rows():
    columns = [
        ("decimal(12,2)", Decimal("19.00"), pa.decimal128(12, 2)),
        ("money", None, pa.decimal128(19, 4)),
        ("int", None, pa.int64()),
        ("bit", None, pa.bool_()),
        ("date", None, pa.date32()),
        ("datetimeoffset(7)", datetime(2024, 5, 1, tzinfo=UTC), TIMESTAMP),
        ("timestamp", None, pa.binary()),
        ("nvarchar(max)", None, pa.string()),
    ]
    description = [(f"c{number}", 3) for number in range(len(columns))]
    described = [(False, n + 1, f"c{n}", True, 0, column[0]) for n, column in enumerate(columns)]
    database = scripted(SqlServer, description, [[column[1] for column in columns]], described)
    assert first_types(database) == [column[2] for column in columns]


def test_an_oracle_that_needs_the_client_library_is_named_and_not_retried():
    database, refused = scripted(Oracle, [], []), "DPY-6005: cannot connect to database.\n"
    old = "DPY-3010: connections to this database server version are not supported by python-oracledb in thin mode"
    for text, kind, words in [(old, ConfigError, r"12\.1 or later"), ("Connection refused", TransientError, "is up")]:
        with pytest.raises(kind, match=words), database._errors(connecting=True):
            raise sa.exc.OperationalError(None, None, Exception(refused + text))
