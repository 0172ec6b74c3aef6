"""Finds the values in stored state that a serde cannot read, rebuild or store.

When LangGraph's serde cannot import or call a class, or is not allowed to, it returns the object's plain data
instead. A transfer would store that data in the object's place, for good.
"""

import json
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from ...errors import ConfigurationError

_PLAIN = (dict, list, tuple, str, bytes, int, float, bool, type(None))
_IF_PICKLED = "A pickled value needs serde=JsonPlusSerializer(pickle_fallback=True) in both savers."


def refusing(serde: SerializerProtocol, end: str) -> SerializerProtocol:
    """Return a serde that works as this one does, but refuses a thread with a value that it cannot keep.

    Args:
        serde: The saver's own serde.
        end: "source" or "target", for messages.
    """
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, refusing(serde.serde, end))
    return _RefusingSerde(serde, end)


@dataclass(frozen=True)
class SkippingSerde(SerializerProtocol):
    """Lets a saver list its threads, although one of them has a value that cannot be read."""

    serde: SerializerProtocol

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Serialize a value."""
        return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Decode a value, or return what can pass for a checkpoint, its metadata or a write."""
        try:
            return self.serde.loads_typed(data)
        except Exception:  # A serde may raise anything.
            return empty_checkpoint()


@dataclass(frozen=True)
class _RefusingSerde(SerializerProtocol):
    serde: SerializerProtocol
    end: str

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            return self.serde.dumps_typed(obj)
        except Exception as error:  # A serde may raise anything.
            raise ConfigurationError(
                f"The thread holds a value that the {self.end}'s serde cannot store ({error}). {_IF_PICKLED}"
            ) from error

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            value = self.serde.loads_typed(data)
        except Exception as error:  # Its message may quote state.
            raise ConfigurationError(
                f"The thread holds a value of the type {data[0]!r} that the {self.end}'s serde cannot read "
                f"({type(error).__name__}). {_IF_PICKLED}"
            ) from error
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
                        raise self._refusal(f"a {module}.{name}")
                raise self._refusal("an object, such as a NumPy array,")
        return rest

    def _check_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        match fields:
            case {"lc": 1 | 2, "type": "constructor", "id": list(path)}:
                if self._is_lost("json", json.dumps(fields).encode()):
                    raise self._refusal(f"a {'.'.join(map(str, path))}")
        return fields

    def _is_lost(self, kind: str, data: bytes) -> bool:
        return type(self.serde.loads_typed((kind, data))) in _PLAIN

    def _refusal(self, what: str) -> ConfigurationError:
        return ConfigurationError(
            f"The thread holds {what} that the {self.end}'s serde cannot rebuild here, so it would lose its "
            "type. Run the transfer where the class can be imported and takes the stored fields, with a "
            "serde that allows it (allowed_msgpack_modules)."
        )
