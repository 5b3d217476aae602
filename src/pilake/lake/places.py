"""Finds where a corrected file first stood among the loads, so that its rows do not pass those of later files."""

from collections.abc import Collection

from pilake.lake.quoting import literal
from pilake.lake.session import Session
from pilake.lake.writing import TableWriter


def places_of(writer: TableWriter, corrected: Collection[str]) -> dict[str, list[int]]:
    """The state's places, with the first load and row of each corrected file that has none yet."""
    stored, state = writer.base, writer.state
    new = [origin for origin in corrected if origin not in state.places]
    if not (stored and new):
        return state.places
    with Session(writer.lake, writer.scratch) as session, session.explained(stored.name):
        rows = session.scan(stored, stored.files, stored.schema)
        wanted = f"_load_id >= {state.floor} AND _source IN ({', '.join(map(literal, new))})"
        found = session.stream(
            f"SELECT _source, min([_load_id, _row]) FROM ({rows}) WHERE {wanted} GROUP BY 1"
        ).read_all()
    return state.places | dict(zip(*(column.to_pylist() for column in found.columns), strict=True))
