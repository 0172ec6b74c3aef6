"""A thread as JSON Lines: a header, a line for each record, and an end line. This is version 1.

Each line's checksum covers its own JSON value and the checksum before it. So the first line that was
edited, moved or left out can be named, while spacing and line ends do not matter. Blobs are never opened.
"""

import json
from typing import Any, NamedTuple

from ..errors import ConfigurationError, SaverError
from . import names, tags
from .entries import Entry
from .records import MAX_RECORD_BYTES, RECORD_TYPES, Record
from .tags import Tags

FORMAT, VERSION = "foundry-saver-thread", 1
MAX_LINE_LENGTH = MAX_RECORD_BYTES * 3 // 2  # the largest record in base64, and room to spare

_END = "end"
_EDITED = "does not match its checksum: it was edited, or lines before it were removed or moved"


class Header(NamedTuple):
    thread_id: str
    user_isolation: bool
    item_ttl_seconds: int


class BadLine(ConfigurationError):
    """Its message completes a sentence that begins with the line's number."""


class Writer:
    def __init__(self) -> None:
        self._checksum = ""

    def header(self, header: Header) -> str:
        return self._line({"format": FORMAT, "version": VERSION, **header._asdict()})

    def record(self, record: Record, portable: Tags) -> str:
        return self._line({"kind": record.kind, "tags": portable, "record": record.to_json()})

    def end(self) -> str:
        return self._line({"kind": _END})

    def _line(self, fields: dict[str, Any]) -> str:
        self._checksum = _checksum(self._checksum, fields)
        return json.dumps(fields | {"checksum": self._checksum}) + "\n"


class Reader:
    """Takes lines in order, or from any line on if it is given the checksum of the one before."""

    def __init__(self, checksum: str = "") -> None:
        self.checksum = checksum

    def header(self, line: str) -> Header:
        try:
            fields = _parsed(line)
        except BadLine:
            fields = {}
        if fields.get("format") != FORMAT:
            raise BadLine("is not the header of a file that `foundry-saver export` wrote, in UTF-8")
        if type(version := fields.get("version")) is int and version > VERSION:
            raise BadLine(f"names version {version}, which needs a newer foundry-statestore")
        match self._checked(fields):
            case {"thread_id": str(name), "user_isolation": bool(isolated), "item_ttl_seconds": int(ttl)} if (
                name
            ):
                return Header(name, isolated, ttl)
        raise BadLine("lacks a thread_id, user_isolation or item_ttl_seconds")

    def record(self, line: str) -> tuple[Record, Tags] | None:
        """None for the end line."""
        match self._checked(_parsed(line)):
            case {"kind": kind} if kind == _END:
                return None
            case {"kind": str(kind)} if kind not in RECORD_TYPES:
                raise BadLine("holds a kind of record that needs a newer foundry-statestore")
            case {"kind": str(kind), "tags": dict(own), "record": dict(value)}:
                return _record(kind, value, own)
        raise BadLine("lacks a kind, tags or a record")

    def _checked(self, fields: dict[str, Any]) -> dict[str, Any]:
        claimed = fields.pop("checksum", None)
        self.checksum = _checksum(self.checksum, fields)
        if claimed != self.checksum:
            raise BadLine(_EDITED)
        return fields


def _parsed(line: str) -> dict[str, Any]:
    if len(line) > MAX_LINE_LENGTH:
        raise BadLine(f"is longer than {MAX_LINE_LENGTH >> 20} MiB")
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


def _record(kind: str, value: dict[str, Any], own: dict[str, Any]) -> tuple[Record, Tags]:
    """Another program may have written the line, so its checksum does not show that it can be stored."""
    try:
        record = RECORD_TYPES[kind].from_json(value)
        for text in (*record.fields().values(), *own.values()):
            if isinstance(text, str):
                names.require_text("Text", text)
        if all(isinstance(text, str) for text in own.values()):
            entry = Entry(record.key, "", tags.of_record(record) | own, 0, 0)
            fits = all(names.length(text) <= names.MAX_TAG_LENGTH for text in entry.tags.values())
            _ = entry.write_set  # raises if malformed
            if fits and record.checkpoint_id not in ("", names.UNFINISHED):
                return record, tags.portable(entry)
    except (SaverError, UnicodeError):
        pass
    raise BadLine(f"does not hold a {kind} that can be stored")
