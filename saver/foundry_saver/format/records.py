"""A record is a serialized checkpoint, write, segment or rollup. Its fields are the stored JSON's."""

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
    """A value as a serializer gives it."""

    type: str
    data: bytes


NONE = Blob("null", b"")  # LangGraph's own serializer gives this for None.


@dataclass(frozen=True, kw_only=True)
class Record:
    """Every record belongs to one checkpoint. One that is too large cannot be made."""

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
        """The key of its item."""
        raise NotImplementedError

    @cached_property
    def size_bytes(self) -> int:
        """The size of its blobs."""
        return sum(len(value.data) for value in self.fields().values() if isinstance(value, Blob))

    @cached_property
    def digest(self) -> str:
        """A hash of all its fields."""
        return names.digest(self.to_bytes())

    def fields(self) -> dict[str, Any]:
        """Return the fields that are set."""
        values = {name: getattr(self, name) for name in _FIELDS[self.kind]}
        return {name: value for name, value in values.items() if value is not None}

    def to_json(self) -> dict[str, Any]:
        """Return it in the published form, with its blobs in base64."""
        return self._plain(lambda data: b64encode(data).decode())

    def to_bytes(self) -> bytes:
        """Return it as MessagePack, which is the form that is hashed and packed."""
        return ormsgpack.packb(self._plain(bytes))

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        """Undo `to_json`, or raise `DamagedThreadError`."""
        return cls._parsed(lambda: value, lambda text: b64decode(text, validate=True))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Undo `to_bytes`, or raise `DamagedThreadError`."""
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
            for name, field_type in _FIELDS[cls.kind].items():
                field = value.get(name)
                if field is None:
                    continue
                if issubclass(Blob, field_type):
                    field = Blob(field["type"], decode(field["data"]))
                if not isinstance(field, field_type):
                    raise TypeError
                fields[name] = field
            return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise unreadable(cls.kind, "is not in the saver's format") from None


@dataclass(frozen=True, kw_only=True)
class CheckpointRecord(Record):
    """A checkpoint with its metadata."""

    kind = Kind.CHECKPOINT
    checkpoint: Blob
    metadata: Blob
    parent_checkpoint_id: str = ""
    thread_id: str | None = None  # Set only if the store's name does not tell it.
    history: Blob | None = None  # delta.py says what is in it.
    subgraphs: str | None = None  # The namespaces that keep their state from call to call, one to a line.

    @property
    def key(self) -> str:
        """The key of its item."""
        return names.checkpoint_key(self.checkpoint_ns, self.checkpoint_id)


@dataclass(frozen=True, kw_only=True)
class WriteRecord(Record):
    """One value that a task wrote to one channel."""

    kind = Kind.WRITE
    task_id: str
    task_path: str = ""
    index: int
    channel: str
    value: Blob
    answers: Blob | None = None  # A question holds the answers that led to it, as task_writes.py explains.

    @property
    def key(self) -> str:
        """The key of its item."""
        return names.write_key(self.checkpoint_ns, self.checkpoint_id, self.task_id, self.index)

    @property
    def order(self) -> tuple[str, str, int]:
        """LangGraph applies a step's writes in this order, and a `DeltaChannel` must replay them so."""
        return self.task_path, self.task_id, self.index


@dataclass(frozen=True, kw_only=True)
class SegmentRecord(Record):
    """A sealed part of a history. It may outlast the checkpoint at which it was sealed."""

    kind = Kind.SEGMENT
    history: Blob

    @property
    def key(self) -> str:
        """The key of its item."""
        return names.segment_key(self.checkpoint_ns, self.digest)


@dataclass(frozen=True, kw_only=True)
class RollupRecord(Record):
    """The histories of a checkpoint that carries none. rollups.py parses them."""

    kind = Kind.ROLLUP
    parent_checkpoint_id: str
    histories: Blob

    @property
    def key(self) -> str:
        """The key of its item."""
        return names.rollup_key(self.checkpoint_ns, self.checkpoint_id)


def _field_types(record_type: type[Record]) -> dict[str, Any]:
    hints = get_type_hints(record_type)
    del hints["kind"]
    return hints


RECORD_TYPES: dict[str, type[Record]] = {
    record_type.kind: record_type
    for record_type in (CheckpointRecord, WriteRecord, SegmentRecord, RollupRecord)
}
_FIELDS = {kind: _field_types(record_type) for kind, record_type in RECORD_TYPES.items()}
