"""The SQL that picks a selection's rows out of all the rows of its files."""

from collections.abc import Iterable

from pilake.lake.dated_loads import DATE
from pilake.lake.quoting import identifier, listed, literal
from pilake.lake.selection import SOURCE, Selection


def selected(selection: Selection, rows: str) -> str:
    if selection.whole_files:
        return rows
    after, key, corrections = selection.after, selection.key, selection.corrections
    sql = f"SELECT * FROM ({rows}) t WHERE {' AND '.join(_still_counts(selection))}"
    wanted = f"_load_id > {after} OR {_is_corrected(selection)}"
    if after and corrections.key:
        wanted = f"_load_id > {after} OR {_has_key(corrections.key, corrected_keys(selection, rows))}"
    if after and key:  # Only the keys that are wanted need all their rows sorted.
        sql += f" AND (_load_id > {after} OR {_has_key(key, f'SELECT * FROM ({rows}) t WHERE {wanted}')})"
    conditions = [f"({wanted})"] if after else []
    conditions += [f"{identifier(selection.deleted_at)} IS NULL"] if selection.deleted_at else []
    sql = f"{sql} {newest_of_each_key(selection)}"
    return f"SELECT * FROM ({sql}) t WHERE {' AND '.join(conditions)}" if conditions else sql


def needs_addresses(selection: Selection) -> bool:
    """Whether `newest_by_address` applies. A table's own column would hide DuckDB's of the same name."""
    hidden = {"file_index", "file_row_number"} & set(selection.snapshot.schema.names)
    return bool(selection.key and not selection.after and not hidden)


def newest_by_address(selection: Selection, parquet: str) -> str:
    """The same rows as `selected` gives. `parquet` is the call of read_parquet for the selection's files.

    The outdated rows are found from the few columns that decide, and known by their file and their position in it.
    So the other columns are not sorted, rows stay near their neighbours, and a filter on any column skips row groups.
    """
    address = "(file_index::BIGINT << 32) + file_row_number AS _address"
    rows = f"SELECT * FROM (SELECT *, {address} FROM {parquet}) t WHERE {' AND '.join(_still_counts(selection))}"
    identity = [*selection.key, "_address"]
    outdated = f"SELECT {listed(identity)} FROM ({rows}) QUALIFY row_number() OVER ({_newest_first(selection)}) > 1"
    # NULL equals nothing, so a row with no key is never left out.
    same = " AND ".join(f"t.{name} = outdated.{name}" for name in map(identifier, identity))
    alive = f" AND t.{identifier(selection.deleted_at)} IS NULL" if selection.deleted_at else ""
    # DuckDB passes a filter on the key to both sides of a left join, and to only one side of an anti join.
    return (
        f"SELECT t.* EXCLUDE (_address) FROM ({rows}) t LEFT JOIN ({outdated}) outdated ON {same} "
        f"WHERE outdated._address IS NULL{alive}"
    )


def corrected_keys(selection: Selection, rows: str) -> str:
    """The keys that a corrected date or file has or had, and those that a new load deletes."""
    condition = _is_corrected(selection)
    if selection.deleted_at:
        condition += f" OR (_load_id > {selection.after} AND {identifier(selection.deleted_at)} IS NOT NULL)"
    return f"SELECT DISTINCT {listed(selection.corrections.key)} FROM ({rows}) WHERE {condition}"


def newest_of_each_key(selection: Selection, *within: str) -> str:
    """The clause that keeps one row of each key, if there is a key. `within` are more expressions to partition by."""
    if not selection.key:
        return ""
    keyless = " OR ".join(f"{identifier(name)} IS NULL" for name in selection.key)
    return f"QUALIFY row_number() OVER ({_newest_first(selection, *within)}) = 1 OR {keyless}"


def _newest_first(selection: Selection, *within: str) -> str:
    order = [
        *map(identifier, filter(None, [selection.newest_by])),
        turn(selection),
        *map(identifier, filter(None, [selection.cursor])),
        *([_place(selection, 1, "_row")] if selection.places else []),
        "_row",
    ]
    newest_first = ", ".join(f"{term} DESC NULLS LAST" for term in order)
    partition = ", ".join([listed(selection.key), *([DATE] if selection.each_date else []), *within])
    return f"PARTITION BY {partition} ORDER BY {newest_first}"


def turn(selection: Selection) -> str:
    """A number that orders loads: by their date, and with a corrected file in the place that it first had."""
    load = _place(selection, 0, "_load_id")
    if DATE not in selection.snapshot.schema.names:
        return load
    # A load from before or after `mode: replace` counts as of the day on which it was made.
    return f"((coalesce({DATE}, _loaded_at::DATE) - DATE '0001-01-01') * {1 << 32} + {load})"


def _place(selection: Selection, part: int, otherwise: str) -> str:
    pairs = ", ".join(f"{literal(origin)}: {place[part]}" for origin, place in selection.places.items())
    return f"coalesce((MAP {{{pairs}}})[{SOURCE}], {otherwise})" if pairs else otherwise


def _still_counts(selection: Selection) -> Iterable[str]:
    yield f"_load_id >= {selection.first_load}"
    if selection.replaced:
        pairs = ", ".join(f"({literal(origin)}, {load})" for origin, load in selection.replaced.items())
        yield f"NOT EXISTS (FROM (VALUES {pairs}) r(origin, id) WHERE r.origin = t.{SOURCE} AND t._load_id < r.id)"
    if selection.superseded:
        loads = ", ".join(f"({low}, {high + 1})" for low, high in selection.superseded)
        yield f"_load_id NOT IN (SELECT unnest(range(low, high)) FROM (VALUES {loads}) r(low, high))"


def _is_corrected(selection: Selection) -> str:
    values = {DATE: selection.corrections.dates, SOURCE: selection.corrections.files}
    tests = [f"{column} IN ({', '.join(map(literal, some))})" for column, some in values.items() if some]
    return " OR ".join(tests) or "false"


def _has_key(key: Iterable[str], others: str) -> str:
    same = " AND ".join(f"other.{name} = t.{name}" for name in map(identifier, key))
    return f"EXISTS (FROM ({others}) other WHERE {same})"
