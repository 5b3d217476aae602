"""Where the records are in a reply, and the shapes that they come in other than a list."""

import re
from collections.abc import Iterator
from typing import Any

from pilake.sources.http.envelope import has_id
from pilake.sources.http.failures import is_error_field
from pilake.sources.jsontext import ENVELOPES, as_text
from pilake.sources.records import at_path

_ASIDE = {"links", "_links"}
_ID = re.compile(r"[0-9][0-9.:/-]*|-[\w-]{19}|(?=.*[0-9])[\w-]{8,}|[A-Za-z]+[_-][0-9]+", re.ASCII)
_FIELD_NAME = re.compile(r"[A-Za-z_]{5,}[0-9]")  # such as address_1


def likely_paths(document: dict[str, Any]) -> list[str]:
    """The places that may hold the records. The empty path is the reply itself."""
    if is_keyed(document):
        return [""]
    paths = list(_collections(document))
    names = {path: path.rpartition(".")[2].lower() for path in paths}
    likely = [path for path in paths if names[path] in ENVELOPES]
    likely = likely or [path for path in paths if names[path] not in _ASIDE and not is_error_field(names[path])]
    likely = likely or paths
    return [path for path in likely if at_path(document, path)] or likely


def could_be_keyed(value: Any) -> bool:
    """Whether this is an object of objects that are alike."""
    if not (isinstance(value, dict) and value and all(isinstance(item, dict) for item in value.values())):
        return False
    first = next(iter(value.values())).keys()
    return all(2 * len(first & item.keys()) >= min(len(first), len(item)) > 0 for item in value.values())


def is_keyed(value: Any) -> bool:
    """Whether this is an object of records under their ids."""
    return could_be_keyed(value) and all(
        (_ID.fullmatch(key) and not _FIELD_NAME.fullmatch(key))
        or (len(value) > 1 and key in map(as_text, record.values()))
        for key, record in value.items()
    )


def keyed_records(value: dict[str, Any]) -> list[Any]:
    """Each key is kept: as `id` in a record that has none, and as `key` where the record's id is another."""
    records = []
    for key, item in value.items():
        record = item if isinstance(item, dict) else {"value": item}
        if as_text(record.get("id")) != key:
            record = {next((name for name in ("id", "key") if name not in record), "record_key"): key, **record}
        records.append(record)
    return records


def is_lone_record(value: dict[str, Any], known: set[str]) -> bool:
    """Services that were made for XML give an object where a list would have one item. `known` are earlier fields."""
    if known:
        return 2 * len(known & value.keys()) >= len(value)
    return has_id(value) or not any(_collections(value))


def listing(document: Any) -> str:
    names = [key for key in document if re.fullmatch(r"[@_a-zA-Z.]{1,40}", key)] if isinstance(document, dict) else []
    return f" The reply has: {', '.join(names[:20])}." if names else ""


def _collections(document: dict[str, Any], depth: int = 0) -> Iterator[str]:
    for key, value in document.items():
        is_list = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if is_list or (key.lower() in ENVELOPES and is_keyed(value)):
            yield key
        elif isinstance(value, dict) and depth < 2:
            yield from (f"{key}.{path}" for path in _collections(value, depth + 1))
