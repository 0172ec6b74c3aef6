"""A checkpoint and a pending write, serialized. Field names are those of the stored JSON."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, get_type_hints

import ormsgpack

from ..errors import StateTooLargeError
from . import names
from .entries import Kind
from .errors import unreadable

MAX_RECORD_BYTES = 128 << 20


class Blob(NamedTuple):
    type: str
    data: bytes


NONE = Blob("null", b"")  # as LangGraph's own serde gives it


@dataclass(frozen=True, kw_only=True)
class Record:
    kind: ClassVar[str]
    checkpoint_ns: str
    checkpoint_id: str

    def __post_init__(self) -> None:
        if self.size_bytes > MAX_RECORD_BYTES:
            raise StateTooLargeError(
                f"This {self.kind} serializes to {self.size_bytes:,} bytes, over the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB. Keep large data elsewhere, with a reference in the state."
            )

    @property
    def key(self) -> str:
        raise NotImplementedError

    @cached_property
    def size_bytes(self) -> int:
        return sum(len(value.data) for value in self.fields().values() if isinstance(value, Blob))

    @cached_property
    def digest(self) -> str:
        return names.digest(self.to_bytes())

    def fields(self) -> dict[str, Any]:
        return {name: value for name in _FIELDS[self.kind] if (value := getattr(self, name)) is not None}

    def to_json(self) -> dict[str, Any]:
        return self._plain(lambda data: b64encode(data).decode())

    def to_bytes(self) -> bytes:
        return ormsgpack.packb(self._plain(bytes))

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls._parsed(lambda: value, lambda text: b64decode(text, validate=True))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls._parsed(lambda: ormsgpack.unpackb(data), lambda raw: bytes(memoryview(raw)))

    def _plain(self, encode: Callable[[bytes], object]) -> dict[str, Any]:
        return {
            name: {"type": value.type, "data": encode(value.data)} if isinstance(value, Blob) else value
            for name, value in self.fields().items()
        }

    @classmethod
    def _parsed(cls, load: Callable[[], Mapping[str, Any]], decode: Callable[[Any], bytes]) -> Self:
        fields: dict[str, Any] = {}
        try:
            value = load()
            for name, kind in _FIELDS[cls.kind].items():
                if (field := value.get(name)) is not None:
                    fields[name] = Blob(field["type"], decode(field["data"])) if kind is Blob else field
                    if not isinstance(fields[name], kind):
                        raise TypeError
            return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise unreadable(cls.kind, "is not in the saver's format") from None


@dataclass(frozen=True, kw_only=True)
class CheckpointRecord(Record):
    kind = Kind.CHECKPOINT
    checkpoint: Blob
    metadata: Blob
    parent_checkpoint_id: str = ""
    thread_id: str | None = None  # only where the store's name does not tell it
    ancestors: str | None = None  # a guess at those that its delta channels need: IDs, one on each line

    @property
    def likely_ancestors(self) -> tuple[str, ...]:
        lines = (self.ancestors or "").splitlines()
        return tuple(line for line in lines if 0 < names.length(line) <= names.MAX_TAG_LENGTH)

    @property
    def key(self) -> str:
        return names.checkpoint_key(self.checkpoint_ns, self.checkpoint_id)


@dataclass(frozen=True, kw_only=True)
class WriteRecord(Record):
    kind = Kind.WRITE
    task_id: str
    task_path: str = ""
    index: int
    channel: str
    value: Blob

    @property
    def key(self) -> str:
        return names.write_key(self.checkpoint_ns, self.checkpoint_id, self.task_id, self.index)

    @property
    def order(self) -> tuple[str, str, int]:
        """LangGraph applies a step's writes in this order, and a `DeltaChannel` must replay them so."""
        return self.task_path, self.task_id, self.index


@dataclass(frozen=True, kw_only=True)
class RollupRecord(Record):
    """rollups.py says what is in `histories`."""

    kind = Kind.ROLLUP
    parent_checkpoint_id: str
    histories: Blob

    @property
    def key(self) -> str:
        return names.rollup_key(self.checkpoint_ns, self.checkpoint_id)


RECORD_TYPES: dict[str, type[Record]] = {
    record.kind: record for record in (CheckpointRecord, WriteRecord, RollupRecord)
}
_FIELDS = {
    kind: {name: field for name, field in get_type_hints(record).items() if name != "kind"}
    for kind, record in RECORD_TYPES.items()
}
