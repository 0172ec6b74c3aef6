"""Writes decoded values as JSON."""

import dataclasses
import math
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from .inert import Instance, Opaque


def iso_time(unix_seconds: int | None) -> str | None:
    """Write a time in ISO 8601, in UTC."""
    return None if unix_seconds is None else datetime.fromtimestamp(unix_seconds, UTC).isoformat()


def jsonable(value: Any) -> Any:
    """Turn a value into JSON's types. What JSON lacks becomes an object with "$type" or "$opaque"."""
    match value:
        case Instance():
            return {"$type": value.type, "value": jsonable(value.value)}
        case Opaque():
            return {"$opaque": value.reason}
        case bytes():
            return {"$type": "bytes", "value": b64encode(value).decode()}
        case float() if not math.isfinite(value):
            return {"$type": "float", "value": str(value)}
        case dict() if all(isinstance(key, str) for key in value):
            return {key: jsonable(member) for key, member in value.items()}
        case dict():
            return {"$type": "dict", "value": jsonable(list(value.items()))}
        case list() | tuple():
            return list(map(jsonable, value))
    return jsonable(vars(value)) if dataclasses.is_dataclass(value) else value
