"""Documents in a column of a database, read by a rising id."""

from collections import deque
from collections.abc import Generator
from decimal import Decimal
from typing import Any

from pilake.errors import ConfigError, DataError
from pilake.pipeline.sources.nfe import NfeSource
from pilake.sources.base import SourceContext
from pilake.sources.nfe.feed import KEPT_OF_OVERSIZED, Document, Entry
from pilake.sources.nfe.plain import MAX_BYTES, TOO_LARGE
from pilake.sources.sql import open_database, warn_of_hidden_rows
from pilake.sources.sql.database import Scan

MAX_GAPS = 500


class Database:
    """The state is the highest id read, and the newest gaps below it.

    An id is given out before its row is committed, so a slow transaction's row appears in a gap, behind the cursor.
    """

    unchanged = False

    def __init__(self, spec: NfeSource, context: SourceContext) -> None:
        self._spec, self._context = spec, context
        self._identity = [spec.table, spec.id_column]
        state = context.state if spec.mode == "incremental" and context.state.get("of") == self._identity else {}
        self._last: int | None = state.get("id")
        self._gaps = deque(((low, high) for low, high in state.get("gaps", [])), MAX_GAPS)
        self.total: float | None = None

    def entries(self) -> Generator[Entry, None, None]:
        spec, workspace = self._spec, self._context.workspace
        origin = f"{spec.connection}/{spec.table or 'query'}"
        with open_database(workspace.connection(spec.connection or ""), workspace.root) as database:
            scan = database.scan_of(table=spec.table, query=spec.query)
            warn_of_hidden_rows(database, scan, self._context.report)
            id_sql, xml_sql = _column(scan, spec.id_column, "id_column"), _column(scan, spec.xml_column, "xml_column")

            def ask(figure: str, condition: str) -> Any:
                [[(value,)]] = database.stream(f"SELECT {figure} FROM {scan.source} WHERE {condition}")
                return value

            if lacking := ask("COUNT(*)", f"{id_sql} IS NULL"):
                self._context.report.warn(f"{lacking} rows have no {spec.id_column}, and are not read.")
            highest = ask(f"MAX({id_sql})", f"{id_sql} IS NOT NULL")
            if highest is None:
                return
            if self._last is not None and self._whole(highest) < self._last:
                self._context.report.warn(
                    f"The highest {spec.id_column} is below the last one read. If ids restarted, run `pilake rebuild`."
                )
            floor = [] if spec.first_id is None else [f"{id_sql} >= {spec.first_id}"]
            late = " OR ".join(f"{id_sql} BETWEEN {low:d} AND {high:d}" for low, high in self._gaps)
            new = f"{id_sql} IS NOT NULL" if self._last is None else f"{id_sql} > {self._last:d}"
            previous = None
            for condition in filter(None, [late and f"({late})", new]):
                where, first = " AND ".join([condition, *floor]), None
                for rows in database.stream(
                    f"SELECT {id_sql}, {xml_sql} FROM {scan.source} WHERE {where} ORDER BY {id_sql}"
                ):
                    for value, xml in rows:
                        number = self._whole(value)
                        if number == previous:
                            raise DataError(
                                f"{origin} has two rows whose {spec.id_column} is {number}.",
                                "Name a unique column in `id_column`.",
                            )
                        if first is None:
                            first, self.total = number, self._whole(highest) - number + 1
                        previous = number
                        yield Entry(self._document(origin, number, xml), number, number - first + 1)

    def advance(self, mark: int) -> None:
        if self._last is None or mark > self._last:
            low = min(0, mark) if self._last is None else self._last + 1
            if low < mark:
                self._gaps.append((low, mark - 1))
            self._last = mark
        else:
            parts = [
                part for low, high in self._gaps for part in ((low, min(high, mark - 1)), (max(low, mark + 1), high))
            ]
            self._gaps = deque(((low, high) for low, high in parts if low <= high), MAX_GAPS)

    def state(self) -> dict[str, Any]:
        return {"of": self._identity, "id": self._last, "gaps": list(self._gaps)}

    def _whole(self, value: Any) -> int:
        if type(value) is int or (isinstance(value, Decimal | float) and value % 1 == 0):
            return int(value)
        raise ConfigError(f"The column {self._spec.id_column} does not hold whole numbers.", "Cast it in a `query`.")

    def _document(self, origin: str, number: int, xml: Any) -> Document:
        if not isinstance(xml, str | bytes | bytearray | memoryview | None):
            raise ConfigError(
                f"The column {self._spec.xml_column} holds neither text nor bytes.", "Check `xml_column`."
            )
        data = xml.encode(errors="surrogatepass") if isinstance(xml, str) else bytes(xml or b"")
        if len(data) > MAX_BYTES:
            return Document(origin, str(number), data[:KEPT_OF_OVERSIZED], TOO_LARGE)
        return Document(origin, str(number), data)


def _column(scan: Scan, name: str, setting: str) -> str:
    """Oracle spells names in capitals, so case counts only where two columns differ by it."""
    found = [column for column in scan.columns if column.name == name]
    found = found or [column for column in scan.columns if column.name.lower() == name.lower()]
    if not found:
        names = ", ".join(column.name for column in scan.columns)
        raise ConfigError(f"There is no column '{name}'.", f"Set `{setting}` to one of: {names}.")
    return found[0].sql
