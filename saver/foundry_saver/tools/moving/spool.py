"""Keeps a thread in a temporary file, so that a transfer reads it once and holds little of it in memory."""

import os
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

MAX_BYTES_IN_MEMORY = 8 << 20


class Span(NamedTuple):
    """Where some bytes are in a spool."""

    offset: int
    size: int


class Spool(SpooledTemporaryFile[bytes]):
    """The file has no name, so it dies with the process."""

    def __init__(self) -> None:
        super().__init__(MAX_BYTES_IN_MEMORY)

    def add(self, data: bytes) -> Span:
        """Append some bytes."""
        return Span(self.seek(0, os.SEEK_END), self.write(data))

    def get(self, span: Span) -> bytes:
        """Read back what `add` was given."""
        self.seek(span.offset)
        return self.read(span.size)
