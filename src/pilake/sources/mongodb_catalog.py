"""The collections of a MongoDB database."""

from datetime import datetime
from typing import Any

from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo import errors
from pymongo.database import Database

from pilake.errors import ConfigError
from pilake.sources.catalog import Description, Table, names_a_change_time

_LENIENT: CodecOptions[Any] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_CLAMP, unicode_decode_error_handler="replace"
)


class MongodbCatalog:
    def __init__(self, database: "Database[Any]") -> None:
        self._database = database.with_options(codec_options=_LENIENT)
        listed = database.list_collections(authorizedCollections=True, nameOnly=True)
        self._kinds = {entry["name"]: entry["type"] for entry in listed if not entry["name"].startswith("system.")}

    def tables(self) -> list[Table]:
        return [Table(name, kind="view" if kind == "view" else "table") for name, kind in sorted(self._kinds.items())]

    def describe(self, table: Table) -> Description:
        source, collection = {"source": "mongodb", "collection": table.name}, self._database[table.name]
        if self._kinds[table.name] != "collection":  # In a view or a time series, `_id` need not be unique.
            return Description(source)
        try:
            first, last = (collection.find_one(sort=[("_id", order)]) or {} for order in (1, -1))
        except errors.OperationFailure as error:
            if error.code != 13:  # That code is Unauthorized.
                raise
            raise ConfigError("the login may not read it") from None
        if type(first.get("_id")) is not type(last.get("_id")):  # One column could not tell 1 from "1".
            return Description(source)
        times = [name for name, value in last.items() if isinstance(value, datetime) and names_a_change_time(name)]
        if not times:
            return Description(source, ["_id"])
        lacking = collection.find_one({times[0]: {"$not": {"$type": "date"}}}, ["_id"])
        return Description(source, ["_id"], times[0], gaps=lacking is not None)
