"""A thread to a file, and back. Only some records are in memory at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TextIO

from ..errors import ConfigurationError
from ..format import names
from ..format.entries import Entry, Kind
from ..format.export import MAX_LINE_LENGTH, BadLine, Header, Reader, Writer
from ..format.records import Record
from ..format.tags import Tags
from ..progress import Progress
from ..threads import Listing, Thread, copy_stages, fill, in_stages, read_for_copy

__all__ = ["ExportFile", "Header", "export", "header_of", "opened"]


def header_of(thread: Thread) -> Header:
    settings = thread.stores.settings
    return Header(thread.address.thread_id, settings.user_isolation, settings.item_ttl_seconds)


async def export(listing: Listing, path: Path, progress: Progress) -> list[str]:
    """Gives the kind of each record. The file appears whole, or not at all."""
    writer = Writer()
    kinds: list[str] = []

    async def write(entry: Entry) -> None:
        file.write(writer.record(*await read_for_copy(listing.thread, entry)))
        kinds.append(entry.kind)

    with _replacing(path) as file:
        file.write(writer.header(header_of(listing.thread)))
        await in_stages(write, copy_stages(listing.entries), progress)
        file.write(writer.end())
    return kinds


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    path = path.resolve()
    with TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)  # it holds a user's conversation
        with draft.open("w", encoding="ascii", newline="\n") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


class _Line(NamedTuple):
    kind: str
    number: int
    position: int
    previous_checksum: str


class ExportFile:
    """Checked from its first line to its last, before anything can be stored from it."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._name = file, name
        self._number = self._position = 0  # of the line that was read last
        self._lines: list[_Line] = []
        self._namespaces: set[str] = set()
        try:
            self.header = self._check()
        except BadLine as error:
            raise ConfigurationError(f"Nothing was stored. Line {self._number} of {name} {error}.") from None

    @property
    def kinds(self) -> list[str]:
        return [line.kind for line in self._lines]

    async def store_in(self, target: Thread, progress: Progress) -> None:
        await fill(target, self._namespaces, copy_stages(self._lines), self._read, progress)

    def _check(self) -> Header:
        reader = Reader()
        header = reader.header(self._next_line())
        while line := self._next_line():
            previous = reader.checksum
            if (found := reader.record(line)) is None:
                break
            self._lines.append(_Line(found[0].kind, self._number, self._position, previous))
            if found[0].kind == Kind.CHECKPOINT:
                self._namespaces.add(names.fit(found[0].checkpoint_ns))
        else:
            raise BadLine("is missing: the file was cut short before its end line")
        if not self._namespaces:
            raise BadLine("ends a file that holds no checkpoint")
        if self._next_line():
            raise BadLine("comes after the end line. A file holds one thread")
        return header

    def _next_line(self) -> str:
        """Passes over blank lines. Empty at the end of the file."""
        while True:
            self._number, self._position = self._number + 1, self._file.tell()
            line = self._file.readline(MAX_LINE_LENGTH + 1)
            if not line.isspace():
                return line

    async def _read(self, line: _Line) -> tuple[Record, Tags]:
        self._file.seek(line.position)
        try:
            if found := Reader(line.previous_checksum).record(self._file.readline(MAX_LINE_LENGTH + 1)):
                return found
        except BadLine:
            pass
        raise ConfigurationError(
            f"Line {line.number} of {self._name} changed while it was imported. Run the import again."
        )


@contextmanager
def opened(path: Path) -> Iterator[ExportFile]:
    if path.exists() and not path.is_file():
        raise ConfigurationError(f"{path} is not a regular file. An import reads its file twice.")
    # An export is ASCII, so a byte that is not UTF-8 is an edit, which its line's checksum will show.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield ExportFile(file, str(path))
