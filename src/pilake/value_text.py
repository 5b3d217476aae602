"""A value of a query's result as text or as JSON, with numbers exact."""

import json
import math
from base64 import b64encode
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any


def as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool() | list() | dict():
            return as_json(value)
        case Decimal():
            return format(value, "f")
        case datetime():
            return value.isoformat(" ")
        case bytes():
            return b64encode(value).decode()
    return str(value)


def as_json(value: Any) -> str:
    match value:
        case Decimal():
            return as_text(value)
        case dict():
            return "{" + ", ".join(f"{as_json(str(name))}: {as_json(item)}" for name, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(as_json, value)) + "]"
        case date() | time():
            return json.dumps(value.isoformat())
        case float() if not math.isfinite(value):
            return json.dumps(str(value))
    return json.dumps(value, ensure_ascii=False, default=as_text)
