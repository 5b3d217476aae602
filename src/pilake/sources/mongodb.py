"""`source: mongodb`: the documents of a collection or view."""

import gc
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

import bson
import pyarrow as pa
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo import MongoClient, errors
from pymongo.collection import Collection

from pilake.connections import Connection
from pilake.errors import ConfigError, DataError, PilakeError, TransientError
from pilake.lake.names import original_name
from pilake.pipeline.names import plain_name
from pilake.pipeline.sources.mongodb import MongodbSource
from pilake.sources.base import Checkpoint, Event, Rows, SourceContext
from pilake.sources.cursor import Cursor
from pilake.sources.fitting import as_moment, choose, declared_types, fit, made_plain
from pilake.sources.presence import list_keys
from pilake.sources.records import Records, at_path

BATCH_DOCUMENTS = 10_000  # the server also ends a batch at 16 MiB
_CODEC: CodecOptions[Any] = CodecOptions(
    tz_aware=True,
    uuid_representation=bson.UuidRepresentation.STANDARD,
    unicode_decode_error_handler="surrogateescape",
    datetime_conversion=DatetimeConversion.DATETIME_AUTO,
)
# MongoDB compares only values of one kind, so each range holds all the values of its kind and no other.
_RANGES: dict[str, dict[str, Any]] = {
    "date": {"$gte": datetime.min.replace(tzinfo=UTC), "$lt": datetime(9999, 12, 31, tzinfo=UTC)},
    "objectId": {"$gte": bson.ObjectId("0" * 24)},
    "number": {"$gt": float("-inf"), "$lt": float("inf")},
    "string": {"$gt": ""},
}
_KINDS = {datetime: "date", bson.ObjectId: "objectId", str: "string"} | dict.fromkeys(
    (int, float, bson.Int64, bson.Decimal128), "number"
)
# The network, a cursor or an operation that was killed or timed out, and a server that is stepping or shutting down.
_TRANSIENT_CODES = {6, 7, 43, 50, 89, 91, 134, 136, 175, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}


@contextmanager
def open_client(connection: Connection) -> Iterator["MongoClient[Any]"]:
    """A client. Within the block, the driver's errors become Pilake's."""
    if connection.type.partition("+")[0] not in ("mongo", "mongodb"):
        raise ConfigError(f"Connection '{connection.id}' is not of the type mongo.", "Write it as mongodb://...")
    credentials: dict[str, Any] = {"username": connection.login, "password": connection.password}
    try:
        try:
            client: MongoClient[Any] = MongoClient(_uri(connection), **(credentials if connection.login else {}))
        except ValueError as error:
            raise errors.ConfigurationError(str(error)) from None
        with client:
            yield client
    except (errors.PyMongoError, bson.errors.BSONError) as error:
        raise _failure(connection, error) from None


def read_documents(collection: "Collection[Any]", records: Records, *, origin: str) -> Iterator[Rows]:
    """A whole collection, in the order of `_id`."""
    for rows, _ in _scan(collection, records, origin, {}, sort=[("_id", 1)]):
        yield rows


def read(spec: MongodbSource, context: SourceContext) -> Iterator[Event]:
    connection = context.workspace.connection(spec.connection)
    database = spec.database or connection.schema
    if not database:
        raise ConfigError(f"Connection '{connection.id}' names no database.", "Add `database:` to the source.")
    origin = f"{spec.connection}/{database}.{spec.collection}"
    records = Records(context.stored_types(), declared_types(spec.columns), declared=True)
    with open_client(connection) as client:
        names = client[database].list_collection_names(authorizedCollections=True, nameOnly=True)
        if spec.collection not in names:  # it would read as empty
            raise ConfigError(
                f"MongoDB has no collection '{spec.collection}' in the database '{database}'.",
                f"It has: {', '.join(sorted(names)[:30]) or 'none'}.",
            )
        collection = client[database][spec.collection]
        if spec.mode == "incremental":
            yield from _increment(collection, records, origin, spec, context)
            return
        for rows, _ in _scan(collection, records, origin, _filter(spec), projection=spec.fields or None):
            yield rows
            context.report.progress(context.report.read)
        yield from records.finish()
        yield Checkpoint({})


def _increment(
    collection: "Collection[Any]", records: Records, origin: str, spec: MongodbSource, context: SourceContext
) -> Iterator[Event]:
    cursor, name, wanted = Cursor(spec, context), spec.name_now(spec.cursor or ""), _filter(spec)
    fields = spec.fields or None
    yield from cursor.begin(origin)
    # With no cursor in sight, a document that gains one during this load is left for the next.
    others = {"$and": [{"$nor": [{name: limits} for limits in _RANGES.values()]}, wanted]}
    if kind := cursor.notes.get("kind") or _usual_kind(collection, wanted, name):
        cursor.notes["kind"] = kind
        newer = [{name: _RANGES[kind]}, wanted]
        if cursor.start is not None:
            newer.append({name: {"$gt" if cursor.after_start else "$gte": _as_bson(cursor.start, kind)}})
        options: dict[str, Any] = {"sort": [(name, 1)], "allow_disk_use": True, "projection": fields}
        for rows, values in _scan(collection, records, origin, {"$and": newer}, pick=name, **options):
            yield from cursor.add(rows, _positions(values, kind, name))
        outside = [{name: {"$not": {operator: limit}}} for operator, limit in _RANGES[kind].items()]
        others = {"$and": [{"$or": outside}, wanted]}
    for rows, _ in _scan(collection, records, origin, others, projection=fields):
        yield cursor.add_blank(rows)
    yield from records.finish()
    if spec.deletes and context.schema is not None:
        yield from _keys(collection, records, origin, spec, context, cursor)
    yield cursor.finish()


def _keys(
    collection: "Collection[Any]",
    records: Records,
    origin: str,
    spec: MongodbSource,
    context: SourceContext,
    cursor: Cursor,
) -> Iterator[Event]:
    # Documents from before a field was renamed may still have its old name.
    spellings = [(_field(spec.name_now(name), context), _field(_name_before(name, spec), context)) for name in spec.key]
    key, wanted, cursor_field = [now for now, _ in spellings], _filter(spec), spec.name_now(spec.cursor or "")

    def keys() -> Iterator[pa.Table]:
        known = context.stored_types()
        yield pa.schema([(name, known.get(name, pa.string())) for name in key]).empty_table()
        fields = {now: now == old or {"$ifNull": [f"${now}", f"${old}"]} for now, old in spellings}
        options: dict[str, Any] = {"projection": {"_id": False} | fields}
        listed = collection.database.list_collections(
            filter={"name": collection.name}, authorizedCollections=True, nameOnly=True
        )
        if [entry["type"] for entry in listed] == ["collection"]:
            # A scan of another index would miss a document that an update moves within it.
            options["hint"] = [("_id" if key == ["_id"] and not wanted else "$natural", 1)]
        for rows, _ in _scan(collection, records, origin, wanted, **options):
            if set(key) <= set(rows.data.schema.names):
                yield rows.data.select(key)

    def behind(firsts: list[Any]) -> Iterator[Rows]:
        if cursor.start is None:
            return
        start = _as_bson(cursor.start, cursor.notes["kind"])
        conditions = [{cursor_field: _RANGES[cursor.notes["kind"]]}, {cursor_field: {"$lte": start}}, wanted]
        # Other text in the lake may stand for a UUID, a number or an object here.
        if firsts and all(isinstance(value, int) or bson.ObjectId.is_valid(value) for value in firsts):
            ids = [bson.ObjectId(value) for value in firsts if isinstance(value, str)]
            conditions.append({key[0]: {"$in": [*firsts, *ids]}})
        for rows, _ in _scan(collection, records, origin, {"$and": conditions}, projection=spec.fields or None):
            yield rows

    return list_keys(keys(), behind, context.report)


def _name_before(name: str, spec: MongodbSource) -> str:
    return next((old for new, old in spec.renamed.items() if plain_name(new) == plain_name(name)), name)


def _field(name: str, context: SourceContext) -> str:
    """The field that `key` names, as the documents do or as the lake does."""
    fields = {column.name: original_name(column) for column in context.schema or []}
    return name if name in fields.values() else fields.get(plain_name(name), name)


def _scan(
    collection: "Collection[Any]",
    records: Records,
    origin: str,
    query: Mapping[str, Any],
    pick: str = "",
    **options: Any,
) -> Iterator[tuple[Rows, list[Any]]]:
    """Batches of rows, each with the values that its documents have at the path `pick`, if one is given."""
    with collection.find_raw_batches(query, batch_size=BATCH_DOCUMENTS, **options) as batches:
        for raw in batches:
            with _gc_paused():
                documents = bson.decode_all(raw, _CODEC)
                picked = [at_path(document, pick) for document in documents] if pick else []
                rows = records.rows(documents, origin)
                del documents
            if raw:
                yield rows, picked


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Documents hold no cycles, and looking for some among so many new objects takes as long as decoding them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _usual_kind(collection: "Collection[Any]", wanted: dict[str, Any], name: str) -> str | None:
    usable = {"$and": [{"$or": [{name: limits} for limits in _RANGES.values()]}, wanted]}
    sample = collection.with_options(codec_options=_CODEC).find(usable, [name], limit=1000)
    kinds = Counter(_KINDS.get(type(at_path(document, name)), "string") for document in sample)
    return kinds.most_common(1)[0][0] if kinds else None


def _positions(values: list[Any], kind: str, name: str) -> pa.Array:
    if {_KINDS.get(found) for found in set(map(type, values))} != {kind}:
        raise DataError(f"The cursor '{name}' is an array, or is inside one.", "Choose a field with one value.")
    values, kinds = made_plain(values)
    chosen = choose(values, kinds)
    positions, misfits = fit(values, kinds, chosen)
    if misfits or (kind == "number" and chosen == pa.string()):
        raise DataError(f"The values of the cursor '{name}' cannot be compared exactly.", "Choose another cursor.")
    return positions


def _as_bson(position: Any, kind: str) -> Any:
    if kind == "objectId":
        return bson.ObjectId(position)
    if isinstance(position, float | Decimal):  # a double and a decimal that print alike are not equal
        return float(position) - abs(float(position)) * 1e-9
    return position


def _filter(spec: MongodbSource) -> dict[str, Any]:
    def dated(value: date) -> dict[str, str]:
        return {"$date": as_moment(value).isoformat(timespec="milliseconds")}

    try:
        return json_util.loads(json.dumps(spec.filter, default=dated))
    except (ValueError, TypeError, ArithmeticError, LookupError, bson.errors.BSONError):
        raise ConfigError("`filter` is not valid Extended JSON.", "Check its $oid, $date and $number values.") from None


def _uri(connection: Connection) -> str:
    options = {
        name: str(value).lower() if isinstance(value, bool) else value for name, value in connection.extra.items()
    }
    # `srv` and `allow_insecure` are what Airflow's form for MongoDB saves.
    srv = str(options.pop("srv", "")).lower() == "true" or connection.type.endswith("+srv")
    if str(options.pop("allow_insecure", "")).lower() == "true":
        options["tlsInsecure"] = "true"
    given = {name.lower() for name in options}
    defaults = {"serverSelectionTimeoutMS": 15000, "appName": "pilake"}
    options |= {name: value for name, value in defaults.items() if name.lower() not in given}
    host = connection.host + (f":{connection.port}" if connection.port and not srv else "")
    return f"mongodb{'+srv' if srv else ''}://{host}/{quote(connection.schema)}?{urlencode(options)}"


def _failure(connection: Connection, error: Exception) -> PilakeError:
    details = getattr(error, "details", None)
    text = details.get("errmsg", "") if isinstance(details, dict) else ""
    text = re.split(r", Timeout:| \(configured timeouts|, full error|: \{", text or str(error))[0][:300].rstrip(".")
    if connection.password:
        text = text.replace(connection.password, "***")
    where, code = f"MongoDB (connection '{connection.id}')", getattr(error, "code", None)
    if isinstance(error, errors.ConnectionFailure) or code in _TRANSIENT_CODES or "DNS operation timed out" in text:
        return TransientError(f"{where}: {text}.", "Check that the server is up and can be reached, and run again.")
    if code in (13, 18):  # These are Unauthorized and AuthenticationFailed.
        return ConfigError(f"{where}: {text}.", "Check the user and password. A user of admin needs ?authSource=admin.")
    if isinstance(error, bson.errors.InvalidBSON) or "Executor error" in text:  # the rest may quote a document
        name = details.get("codeName", code) if isinstance(details, dict) else "invalid BSON"
        return DataError(f"{where} could not give a document ({name}).", "Correct the filter, the view or the data.")
    return ConfigError(f"{where}: {text}.", "Check the connection and the filter.")
