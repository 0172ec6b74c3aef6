"""An export is JSON Lines: a header, a line for each record or memory, and an end line. This is version 1.

Each line's checksum covers its own JSON value and the checksum before it. So the first line that was
edited, moved or left out can be named, while spacing and line ends do not matter. Blobs are never opened.
"""

import json
import re
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from ..errors import ConfigurationError, SaverError
from . import memories, names, tags
from .entries import Entry
from .memories import MemoryName, MemoryRecord
from .records import MAX_RECORD_BYTES, RECORD_TYPES, Record
from .tags import Tags

THREAD = "foundry-saver-thread"
MEMORIES = "foundry-saver-memories"
VERSION = 1
MAX_LINE_LENGTH = MAX_RECORD_BYTES * 3 // 2  # The largest record in base64, with room to spare.
MAX_TOKENS = 2_000_000  # Parsing takes up to 100 bytes of memory for each, however short it is in the file.

_END = "end"
_EDITED = "does not match its checksum: it was edited, or lines before it were removed or moved"
_NOT_A_HEADER = "is not the header of a file that `foundry-saver export` wrote, in UTF-8"
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[,\[{]')  # A string, a comma or an opening bracket.
_LAST_SECOND = 253_402_300_799  # A datetime ends with the year 9999.


class Header(NamedTuple):
    """A thread's file begins with its id and its store's settings."""

    thread_id: str
    user_isolation: bool
    item_ttl_seconds: int


class MemoriesHeader(NamedTuple):
    """A file of memories begins with their store's settings."""

    user_isolation: bool
    item_ttl_seconds: int


class BadLine(ConfigurationError):
    """A line cannot be written or read. The message completes a sentence whose subject is the line."""


class Writer:
    """Makes the lines of one file, which must be written in the order in which they were made."""

    def __init__(self) -> None:
        self._checksum = ""

    def header(self, header: Header | MemoriesHeader) -> str:
        """Return the first line."""
        name = THREAD if isinstance(header, Header) else MEMORIES
        return self._line({"format": name, "version": VERSION, **header._asdict()})

    def record(self, record: Record, portable: Tags) -> str:
        """Return a record's line, with the tags that stay true in a copy."""
        return self._line({"kind": record.kind, "tags": portable, "record": record.to_json()})

    def memory(self, record: MemoryRecord) -> str:
        """Return a memory's line. If an import would refuse it, raise `BadLine`, and go on without it."""
        fields = {
            "kind": "memory",
            "namespace": record.name.namespace,
            "key": record.name.key,
            "value": record.value,
            "index": record.fields,
            "created_at": record.created_at,
            "updated_at": record.updated_at,
            "dims": record.dims,
            "vectors": memories.encode_vectors(record.vectors),
        }
        return self._line(fields)

    def end(self) -> str:
        """Return the last line, by which a reader knows that the file is whole."""
        return self._line({"kind": _END})

    def _line(self, fields: dict[str, Any]) -> str:
        checksum = _checksum(self._checksum, fields)
        line = json.dumps(fields | {"checksum": checksum}) + "\n"
        _require_within_limits(line)
        self._checksum = checksum
        return line


class Reader:
    """Checks and parses lines in order. Given the checksum of the line before, it can start anywhere."""

    def __init__(self, checksum: str = "") -> None:
        self.checksum = checksum

    def header(self, line: str) -> Header:
        """Read the first line of a thread's file."""
        match self._checked(_parse_header(line, THREAD)):
            case {"thread_id": str(name), "user_isolation": bool(isolated), "item_ttl_seconds": int(ttl)}:
                if name:
                    return Header(name, isolated, ttl)
        raise BadLine("lacks a thread_id, user_isolation or item_ttl_seconds")

    def memories_header(self, line: str) -> MemoriesHeader:
        """Read the first line of a file of memories."""
        match self._checked(_parse_header(line, MEMORIES)):
            case {"user_isolation": bool(isolated), "item_ttl_seconds": int(ttl)}:
                return MemoriesHeader(isolated, ttl)
        raise BadLine("lacks user_isolation or item_ttl_seconds")

    def record(self, line: str) -> tuple[Record, Tags] | None:
        """Read a record and its tags, or return None for the end line."""
        match self._checked(parse_object(line)):
            case {"kind": kind} if kind == _END:
                return None
            case {"kind": str(kind)} if kind not in RECORD_TYPES:
                raise BadLine("holds a kind of record that needs a newer foundry-statestore")
            case {"kind": str(kind), "tags": dict(line_tags), "record": dict(value)}:
                try:
                    return _storable_record(kind, value, line_tags)
                except (SaverError, ValueError):
                    raise BadLine(f"does not hold a {kind} that can be stored") from None
        raise BadLine("lacks a kind, tags or a record")

    def memory(self, line: str) -> MemoryRecord | None:
        """Read a memory, or return None for the end line."""
        fields = self._checked(parse_object(line))
        if fields.get("kind") == _END:
            return None
        try:
            return _storable_memory(fields)
        except (SaverError, AttributeError, KeyError, TypeError, ValueError):
            raise BadLine("does not hold a memory that can be stored") from None

    def _checked(self, fields: dict[str, Any]) -> dict[str, Any]:
        claimed = fields.pop("checksum", None)
        self.checksum = _checksum(self.checksum, fields)
        if claimed != self.checksum:
            raise BadLine(_EDITED)
        return fields


def require_format(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """Return fields that name this format, in a version that this release knows."""
    if fields.get("format") != name:
        if fields.get("format") == MEMORIES:
            raise BadLine("begins a file of memories. Import the folder that holds it")
        raise BadLine(_NOT_A_HEADER)
    version = fields.get("version")
    if type(version) is int and version > VERSION:
        raise BadLine(f"names version {version}, which needs a newer foundry-statestore")
    return fields


def _parse_header(line: str, name: str) -> dict[str, Any]:
    try:
        fields = parse_object(line)
    except BadLine:
        raise BadLine(_NOT_A_HEADER) from None
    return require_format(fields, name)


def _require_within_limits(line: str) -> None:
    if len(line) > MAX_LINE_LENGTH:
        raise BadLine(f"is longer than {MAX_LINE_LENGTH >> 20} MiB")
    if len(line) <= MAX_TOKENS:
        return
    excess_tokens = islice(_TOKEN.finditer(line), MAX_TOKENS, None)
    if any(excess_tokens):
        raise BadLine(f"holds more than {MAX_TOKENS:,} strings, commas and brackets")


def parse_object(line: str) -> dict[str, Any]:
    """Parse a JSON object. One that is past the limits is refused before it can use up memory."""
    _require_within_limits(line)
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise BadLine("is not one whole JSON object: it was cut, wrapped or edited")
    return fields


def _checksum(previous: str, fields: dict[str, Any]) -> str:
    try:
        return names.digest(previous + json.dumps(fields, sort_keys=True, separators=(",", ":")))
    except RecursionError:
        raise BadLine("is nested too deeply") from None


def _storable_record(kind: str, value: dict[str, Any], line_tags: dict[str, Any]) -> tuple[Record, Tags]:
    """Raise before an import stores half a file. Another program may have written the line and its sum."""
    record = RECORD_TYPES[kind].from_json(value)
    if record.checkpoint_id in ("", names.UNFINISHED):
        raise ValueError("The checkpoint ID is reserved.")
    if not all(isinstance(text, str) for text in line_tags.values()):
        raise ValueError("A tag is not text.")
    for field in (*record.fields().values(), *line_tags.values()):
        if isinstance(field, str):
            names.require_text("Text", field)
    entry = Entry(record.key, etag="", tags=tags.of_record(record) | line_tags, created_at=0, updated_at=0)
    if any(names.length(text) > names.MAX_TAG_LENGTH for text in entry.tags.values()):
        raise ValueError("A tag is too long.")
    _ = entry.write_set  # Raises if the tag is malformed.
    return record, tags.portable(entry)


def _storable_memory(fields: dict[str, Any]) -> MemoryRecord:
    """As for a record, a right checksum does not show that the line can be stored."""
    match fields:
        case {"kind": "memory", "namespace": list(labels), "key": str(key), "dims": int(dims)}:
            for text in (*labels, key):
                names.require_text("Text", text)
            record = replace(
                MemoryRecord.of(MemoryName(tuple(labels), key), fields["value"], fields["index"]),
                vectors=memories.decode_vectors(fields["vectors"], dims),
                created_at=_require_time(fields["created_at"]),
                updated_at=_require_time(fields["updated_at"]),
            )
            return memories.require_storable(record)
    raise ValueError("A field is missing.")


def _require_time(seconds: object) -> int:
    if type(seconds) is not int or not 0 <= seconds <= _LAST_SECOND:
        raise ValueError("No datetime holds this time.")
    return seconds
