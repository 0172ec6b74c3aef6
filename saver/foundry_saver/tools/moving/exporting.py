"""A thread or a user's memories go to a file, and come back. Only some lines are in memory at a time."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Generic, NamedTuple, TypeVar

from ...errors import ConfigurationError, DamagedThreadError
from ...format import names
from ...format.entries import Entry, Kind
from ...format.export import MAX_LINE_LENGTH, BadLine, Header, MemoriesHeader, Reader, Writer
from ...format.memories import ListedMemory, MemoryRecord
from ...format.records import Record
from ...format.tags import Tags
from ...progress import Progress
from ...store.items import Memories
from ...threads import Listing, Thread, copy_stages, fill, in_stages, read_for_copy, require_fillable
from .stores import CHANGED_SINCE

T = TypeVar("T")
F = TypeVar("F", bound="_ExportFile[Any]")

PARTIAL = ".partial"


def header_of(thread: Thread) -> Header:
    """Return a thread's id and its store's settings."""
    settings = thread.settings
    return Header(thread.address.thread_id, settings.user_isolation, settings.item_ttl_seconds)


async def export(listing: Listing, path: Path, progress: Progress) -> list[str]:
    """Write a thread to a file, and return the kind of each record."""
    writer = Writer()
    kinds: list[str] = []

    async def write(entry: Entry) -> None:
        file.write(writer.record(*await read_for_copy(listing.thread, entry)))
        kinds.append(entry.kind)

    with replacing(path) as file:
        file.write(writer.header(header_of(listing.thread)))
        await in_stages(write, copy_stages(listing.entries), progress)
        file.write(writer.end())
    return kinds


async def export_memories(memories: Memories, path: Path, progress: Progress) -> tuple[int, list[str]]:
    """Write the caller's memories to a file. Return their number, and why any others were left out."""
    writer, collection = Writer(), memories.collection
    written, problems = 0, list[str]()

    async def write(listed: ListedMemory) -> None:
        nonlocal written
        try:
            record = await memories.get(listed.item_key)
            if record:
                file.write(writer.memory(record))
                written += 1
        except DamagedThreadError as error:
            problems.append(str(error))
        except BadLine as error:
            problems.append(f"The memory {listed.name or listed.item_key} cannot be exported: it {error}.")

    with replacing(path) as file:
        file.write(writer.header(MemoriesHeader(collection.user_isolation, collection.item_ttl_seconds)))
        await in_stages(write, [await memories.listed(())], progress)
        file.write(writer.end())
    return written, sorted(problems)


@contextmanager
def explaining_files(path: Path) -> Iterator[None]:
    """Turn a failure to read or write a file into an error that names it."""
    try:
        yield
    except OSError as error:
        raise ConfigurationError(f"Cannot use {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise ConfigurationError(f"Cannot use {path}: it needs more memory than this process has.") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """Write a file that appears whole or not at all, and that only its owner may read.

    The draft has no name, so it dies with the process. Such a file cannot be renamed, so it is copied once
    it is complete. A kill during that copy leaves a visible file, which the next export replaces.
    """
    path = path.resolve()
    partial = path.with_name(path.name + PARTIAL)
    with TemporaryFile("w+", encoding="ascii", newline="\n", dir=path.parent) as draft:
        yield draft
        draft.seek(0)
        partial.unlink(missing_ok=True)
        partial.touch(0o600, exist_ok=False)
        try:
            with partial.open("w", encoding="ascii", newline="\n") as file:
                shutil.copyfileobj(draft, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class _CheckedLine(NamedTuple):
    kind: str
    number: int
    position: int
    previous_checksum: str


class _ExportFile(ABC, Generic[T]):
    """A file is checked from its first line to its last, before anything can be stored from it."""

    def __init__(self, file: IO[str], name: str) -> None:
        self._file, self._name = file, name
        self._number = self._position = 0  # These describe the line that was read last.
        self.lines: list[_CheckedLine] = []
        try:
            self._check(Reader())
        except (BadLine, MemoryError) as error:
            problem = error if isinstance(error, BadLine) else "needs more memory than this process has"
            raise ConfigurationError(
                f"Nothing was stored from {name}. Line {self._number} {problem}."
            ) from None

    @abstractmethod
    def _check(self, reader: Reader) -> None:
        """Read the header, and then all of `_contents`."""

    @abstractmethod
    def _parse(self, reader: Reader, line: str) -> tuple[str, T] | None:
        """Return a line's kind and its content, or None for the end line."""

    def _contents(self, reader: Reader) -> Iterator[T]:
        while line := self._next_line():
            previous = reader.checksum
            found = self._parse(reader, line)
            if found is None:
                break
            self.lines.append(_CheckedLine(found[0], self._number, self._position, previous))
            yield found[1]
        else:
            raise BadLine("is missing: the file was cut short before its end line")
        if self._next_line():
            raise BadLine("comes after the end line. A file holds one export")

    def _next_line(self) -> str:
        """Return the next line that is not blank, or an empty string at the end of the file."""
        while True:
            self._number, self._position = self._number + 1, self._file.tell()
            line = self._file.readline(MAX_LINE_LENGTH + 1)
            if not line.isspace():
                return line

    async def _read(self, line: _CheckedLine) -> T:
        self._file.seek(line.position)
        try:
            found = self._parse(Reader(line.previous_checksum), self._file.readline(MAX_LINE_LENGTH + 1))
            if found:
                return found[1]
        except BadLine:
            pass
        raise ConfigurationError(
            f"Line {line.number} of {self._name} changed while it was imported. Run the import again."
        )


class ThreadFile(_ExportFile[tuple[Record, Tags]]):
    """A thread's export has been checked, and can be stored in any thread."""

    @property
    def kinds(self) -> list[str]:
        """The kind of each record."""
        return [line.kind for line in self.lines]

    async def require_fits(self, existing: Listing) -> None:
        """Raise unless the file can be merged with this thread."""
        await require_fillable(existing.thread, self.lines, self._read)

    async def store_in(self, target: Thread, progress: Progress) -> None:
        """Store the file's records in a thread."""
        await fill(target, self._namespaces, copy_stages(self.lines), self._read, progress)

    def _check(self, reader: Reader) -> None:
        self.header = reader.header(self._next_line())
        checkpoints = (record for record, _ in self._contents(reader) if record.kind == Kind.CHECKPOINT)
        self._namespaces = {names.fit(record.checkpoint_ns) for record in checkpoints}
        if not self._namespaces:
            self._number -= 1
            raise BadLine("ends a file that holds no checkpoint")

    def _parse(self, reader: Reader, line: str) -> tuple[str, tuple[Record, Tags]] | None:
        found = reader.record(line)
        return found and (found[0].kind, found)


class RestoredMemories(NamedTuple):
    """An import of memories ends with these counts and problems."""

    stored: int = 0
    replaced: int = 0  # This counts those that took the place of an older value.
    problems: tuple[str, ...] = ()


class MemoriesFile(_ExportFile[MemoryRecord]):
    """An export of memories has been checked, and can be stored for any user."""

    async def store_in(self, memories: Memories, progress: Progress, *, apply: bool) -> RestoredMemories:
        """Store the memories that the target lacks, or has in an older state. Without `apply`, count them."""
        replaces: list[bool] = []
        problems = []

        async def restore(line: _CheckedLine) -> None:
            record = await self._read(line)
            try:
                held = (
                    await memories.get(record.name.item_key) if memories.collection.store.described else None
                )
            except DamagedThreadError:
                held = None
            if held and held.text == record.text:
                return
            if held and held.updated_at >= record.updated_at:
                problems.append(f"{record.name}: {CHANGED_SINCE}")
                return
            if apply:
                await memories.writing(lambda: memories.put(record), create=True)
            replaces.append(held is not None)

        await in_stages(restore, [self.lines], progress)
        return RestoredMemories(len(replaces), sum(replaces), tuple(sorted(problems)))

    def _check(self, reader: Reader) -> None:
        self.header = reader.memories_header(self._next_line())
        for _ in self._contents(reader):
            pass

    def _parse(self, reader: Reader, line: str) -> tuple[str, MemoryRecord] | None:
        record = reader.memory(line)
        return ("memory", record) if record else None


@contextmanager
def reading(path: Path) -> Iterator[IO[str]]:
    """Open a file of an export as text."""
    if path.exists() and not path.is_file():
        raise ConfigurationError(f"{path} is not a regular file. An import reads its file twice.")
    # An export is ASCII, so a byte that is not UTF-8 is an edit, which its line's checksum will show.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield file


@contextmanager
def opened(path: Path, kind: type[F]) -> Iterator[F]:
    """Open an export, and check all of it."""
    with reading(path) as file:
        yield kind(file, str(path))
