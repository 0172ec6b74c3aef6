"""Finds the objects in stored state that cannot be rebuilt in this process.

When LangGraph's serde cannot import or call a class, or is not allowed to, it returns the object's plain data
instead. A transfer would store that data in the object's place, for good.
"""

import json
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from ...errors import ConfigurationError

_PLAIN = (dict, list, tuple, str, bytes, int, float, bool, type(None))


def refusing_lost_objects(serde: SerializerProtocol) -> SerializerProtocol:
    """Return a serde that reads as this one does, but raises where an object would become plain data."""
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, refusing_lost_objects(serde.serde))
    return _RefusingSerde(serde)


@dataclass(frozen=True)
class _RefusingSerde(SerializerProtocol):
    serde: SerializerProtocol

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value = self.serde.loads_typed(data)
        if data[0] == "msgpack":
            self._check_msgpack(data[1])
        elif data[0] == "json":  # LangGraph's older releases stored this.
            json.loads(data[1], object_hook=self._check_json)
        return value

    def _check_msgpack(self, data: bytes) -> Any:
        """Load each object in the data by itself, innermost first, and return the data without them."""
        found: list[tuple[int, bytes]] = []
        rest = ormsgpack.unpackb(
            data, ext_hook=lambda *extension: found.append(extension), option=ormsgpack.OPT_NON_STR_KEYS
        )
        for code, payload in found:
            fields = self._check_msgpack(payload)
            if self._is_lost("msgpack", ormsgpack.packb(ormsgpack.Ext(code, payload))):
                match fields:
                    case [str(module), str(name), *_]:
                        raise _refusal(f"a {module}.{name}")
                raise _refusal("an object, such as a NumPy array,")
        return rest

    def _check_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        match fields:
            case {"lc": 1 | 2, "type": "constructor", "id": list(path)}:
                if self._is_lost("json", json.dumps(fields).encode()):
                    raise _refusal(f"a {'.'.join(map(str, path))}")
        return fields

    def _is_lost(self, kind: str, data: bytes) -> bool:
        return type(self.serde.loads_typed((kind, data))) in _PLAIN


def _refusal(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"The thread holds {what} that the source's serde cannot rebuild here, so it would lose its type. "
        "Run the transfer where the class can be imported and takes the stored fields, with a serde that "
        "allows it (allowed_msgpack_modules)."
    )
