"""Decodes stored values as plain data. No class that a value names is imported, and nothing is unpickled."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

import ormsgpack

from ...format.errors import unreadable
from ...format.langgraph import EXT_DELTA_SNAPSHOT, delta_snapshot
from .values import Instance, Opaque

MAX_DEPTH = 100


@dataclass(frozen=True)
class _Extension:
    code: int
    data: bytes


class InertSerializer:
    """This serializer only reads, and gives an `Instance` where LangGraph's would build an object."""

    def dumps_typed(self, obj: Any) -> NoReturn:
        """Refuse, since an `Instance` would be stored in place of the object that it stands for."""
        raise TypeError("What was decoded for display must not be stored.")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Decode a blob. One that is encrypted, pickled or of an unknown type gives an `Opaque`."""
        try:
            match data:
                case "null", _:
                    return None
                case "bytes" | "bytearray", payload:
                    return payload
                case "msgpack", payload:
                    return _plain(_unpack(payload), 0)
                case "json", payload:
                    return _plain(json.loads(payload, object_hook=_constructor), 0)
        except (RecursionError, TypeError, ValueError):
            raise unreadable("value", f"is not valid {data[0]}") from None
        kind, payload = str(data[0]), data[1]
        how = "encrypted" if "+" in kind else "pickled" if kind == "pickle" else "in an unknown format"
        return Opaque(f"{how} ({kind}, {len(payload):,} bytes)", payload)


def _unpack(data: bytes) -> Any:
    # Extensions are opened afterwards, so that their nesting counts towards the one limit.
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _plain(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        return Opaque(f"nested more than {MAX_DEPTH} deep")
    match value:
        case dict():
            return {_plain(key, depth): _plain(member, depth + 1) for key, member in value.items()}
        case list() | tuple():
            return type(value)(_plain(member, depth + 1) for member in value)
        case Instance():
            return Instance(value.type, _plain(value.value, depth + 1))
        case _Extension():
            return _opened(value, depth + 1)
    return value


def _opened(extension: _Extension, depth: int) -> Any:
    if extension.code == EXT_DELTA_SNAPSHOT:
        return delta_snapshot(_plain(_unpack(extension.data), depth))
    if 0 <= extension.code < EXT_DELTA_SNAPSHOT:  # The lower codes are objects and numpy arrays.
        match _unpack(extension.data):
            case [str(module), str(name), value, *_]:
                return Instance(f"{module}.{name}", _plain(value, depth))
            case [str(dtype), shape, order, bytes(data)]:
                fields = {"dtype": dtype, "shape": shape, "order": order, "data": data}
                return Instance("numpy.ndarray", _plain(fields, depth))
    reason = f"in an unknown format (msgpack extension {extension.code}, {len(extension.data):,} bytes)"
    return Opaque(reason, extension.data)


def _constructor(value: dict[str, Any]) -> Any:
    match value:
        case {"lc": 1 | 2, "type": "constructor", "id": list(path)}:
            args, kwargs = value.get("args"), value.get("kwargs")
            built_from = {"args": args, "kwargs": kwargs} if args and kwargs else args or kwargs or {}
            return Instance(".".join(map(str, path)), built_from)
    return value
