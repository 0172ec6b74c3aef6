"""Restores a backup's folder. It can be run again after a kill, and what fails does not stop the rest."""

from dataclasses import dataclass, field
from pathlib import Path

from ...errors import ConfigurationError, DamagedThreadError
from ...format.backup import MEMORIES_FILE, Manifest, thread_file
from ...progress import UNWATCHED, Progress
from ...threads import Listing
from ..inspection.catalog import Catalog
from ..inspection.contents import for_each
from . import exporting
from .exporting import MemoriesFile, RestoredMemories, ThreadFile, explaining_files

_NOT_ISOLATED = "The backup is one user's own, but all users share the store here. Give another --prefix."


@dataclass
class Restored:
    """This says what was restored, or would be."""

    threads: list[str] = field(default_factory=list)
    merged: int = 0  # So many of those threads were there already.
    failed: dict[str, str] = field(default_factory=dict)
    memories: RestoredMemories = field(default_factory=RestoredMemories)


async def restore(
    catalog: Catalog, folder: Path, manifest: Manifest, progress: Progress, *, apply: bool
) -> Restored:
    """Store a backup's threads and memories. Without `apply`, only check that they can be stored."""
    restored = Restored()

    async def restore_thread(thread_id: str) -> None:
        try:
            was_there = await _restore_thread(catalog, folder / thread_file(thread_id), thread_id, apply)
        except (ConfigurationError, DamagedThreadError) as error:
            restored.failed[thread_id] = str(error)
        else:
            restored.threads.append(thread_id)
            restored.merged += was_there

    await for_each(manifest.threads, restore_thread, progress)
    restored.threads.sort()
    if manifest.memories:
        try:
            restored.memories = await _restore_memories(catalog, folder / MEMORIES_FILE, progress, apply)
        except ConfigurationError as error:
            restored.memories = RestoredMemories(problems=(str(error),))
    return restored


async def _restore_thread(catalog: Catalog, path: Path, thread_id: str, apply: bool) -> bool:
    """Return whether the thread was there already."""
    with explaining_files(path), exporting.opened(path, ThreadFile) as file:
        if file.header.thread_id != thread_id:
            raise ConfigurationError(f"{path} holds another thread, {file.header.thread_id!r}.")
        target = await catalog.find(thread_id) or catalog.new_thread(*file.header)
        if file.header.user_isolation and not target.settings.user_isolation:
            raise ConfigurationError(_NOT_ISOLATED)
        existing = await Listing.of(target) if catalog.exists else None
        if existing:
            await file.require_fits(existing)
        if apply:
            await file.store_in(target, UNWATCHED)
        return bool(existing and existing.checkpoints)


async def _restore_memories(
    catalog: Catalog, path: Path, progress: Progress, apply: bool
) -> RestoredMemories:
    with explaining_files(path), exporting.opened(path, MemoriesFile) as file:
        memories = await catalog.memories() or catalog.new_memories(*file.header)
        if file.header.user_isolation and not memories.collection.user_isolation:
            raise ConfigurationError(f"No memories were restored. {_NOT_ISOLATED}")
        return await file.store_in(memories, progress, apply=apply)
