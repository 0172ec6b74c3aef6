"""Decoded values are plain data, with a stand-in for each object. This also writes them as JSON."""

import math
from base64 import b64encode
from dataclasses import dataclass, is_dataclass
from datetime import UTC, datetime
from typing import Any, NoReturn

from ...format.errors import SealedError


@dataclass(frozen=True, eq=False)
class Instance:
    """An instance stands for an object, by the name of its class and what it would be built from."""

    type: str
    value: Any

    # Both go by the text, so that an instance can be a key whatever it holds.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


@dataclass(frozen=True)
class Opaque:
    """This stands for a value that cannot be decoded. Using it as a dict raises `SealedError`."""

    reason: str
    data: bytes = b""  # Two such values are equal only if their bytes are.

    def __getitem__(self, _: object) -> NoReturn:
        raise SealedError(f"A checkpoint is {self.reason}.")

    get = __getitem__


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
    return jsonable(vars(value)) if is_dataclass(value) else value
