"""Packing compresses bytes and, if need be, splits them into JSON values that each fit in an item."""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import names
from .errors import unreadable

MAX_UNPACKED_BYTES = 256 << 20
PART_BYTES = 735_000  # 980,000 characters of base64, in case the store's megabyte is 10^6 bytes.
MAX_PARTS = MAX_UNPACKED_BYTES // PART_BYTES

# (zlib's level, its strategy). Filtering is 4% worse on prose, and 11% better on ids and hashes.
FASTEST = (1, zlib.Z_DEFAULT_STRATEGY)
SMALL = (6, zlib.Z_FILTERED)


class Packed(NamedTuple):
    """Compressed bytes, ready to be stored."""

    digest: str
    header: dict[str, Any]  # The digest, and either the data itself or the number of parts.
    parts: dict[str, dict[str, str]]  # Values by key.


def pack(data: bytes, effort: tuple[int, int] = FASTEST, part_bytes: int | None = None) -> Packed:
    """Compress bytes, and split them into parts if they would not fit in one item."""
    part_bytes = part_bytes or PART_BYTES
    level, strategy = effort
    deflater = zlib.compressobj(level, strategy=strategy)
    payload = deflater.compress(data) + deflater.flush()
    digest = names.digest(payload)
    if len(payload) <= part_bytes:
        return Packed(digest, {"digest": digest, "data": _text(payload)}, {})
    parts = {}
    for number, start in enumerate(range(0, len(payload), part_bytes)):
        piece = payload[start : start + part_bytes]
        parts[names.part_key(digest, number)] = {"data": _text(piece)}
    return Packed(digest, {"digest": digest, "parts": len(parts)}, parts)


def part_keys(header: object) -> list[str]:
    """Return the keys of the parts that a header names. A damaged count cannot ask for millions."""
    match header:
        case {"digest": str(digest), "parts": int(count)} if count <= MAX_PARTS:
            return [names.part_key(digest, number) for number in range(count)]
    return []


def unpack(kind: str, header: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]) -> bytes:
    """Undo `pack`. `parts` are the values at `part_keys(header)`, and `kind` names the item in an error."""
    inflater = zlib.decompressobj()
    try:
        payload = b"".join(urlsafe_b64decode(piece["data"]) for piece in parts or [header])
        is_intact = names.digest(payload) == header["digest"]
        data = inflater.decompress(payload, MAX_UNPACKED_BYTES) if is_intact else b""
    except (KeyError, TypeError, ValueError, zlib.error):
        raise unreadable(kind, "is not packed in the saver's format") from None
    if not is_intact:
        raise unreadable(kind, "does not match its checksum")
    if not inflater.eof:
        raise unreadable(kind, f"is cut short, or unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
    return data


def _text(data: bytes) -> str:
    # This alphabet has no "+", which some JSON writers escape and then count sixfold.
    return urlsafe_b64encode(data).decode()
