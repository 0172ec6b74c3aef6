"""`import FOLDER` restores a backup. It can be run again after a kill.

A thread or a memory that fails does not stop the others.
"""

from pathlib import Path
from typing import NamedTuple

import typer

from foundry_emulator import count

from ..client.connection import Json
from ..errors import ConfigurationError, DamagedThreadError
from ..format.backup import MANIFEST, MEMORIES_FILE, Manifest, thread_file
from ..inspection.catalog import Catalog
from ..inspection.contents import for_each
from ..moving import backup, exporting
from ..moving.exporting import MemoriesFile, RestoredMemories, ThreadFile
from ..progress import UNWATCHED
from ..store.collection import Collection
from ..store.items import Memories
from ..threads import Listing
from .options import Location, Mode
from .reports import confirm, default_user, located, print_json, whose
from .session import Invocation, opened, reaching
from .terminal import count_memories, explaining_files, progress_bar, say

_NOT_ISOLATED = "The backup is one user's own, but all users share the store here. Give another --prefix."


class _Restored(NamedTuple):
    threads: list[str]
    merged: int  # This counts those that were there already.
    memories: RestoredMemories
    failed: list[Json]

    def summary(self, folder: Path, catalog: Catalog) -> str:
        threads, memories = count(len(self.threads), "thread"), count_memories(self.memories.stored)
        what = f"{threads} and {memories} from {folder}"
        merged = f", merging with {count(self.merged, 'thread')}" if self.merged else ""
        replaced = f", replacing {count_memories(self.memories.replaced)}" if self.memories.replaced else ""
        return located(what, catalog, whose(catalog.caller) or default_user(catalog)) + merged + replaced


def import_all(location: Location, folder: Path, mode: Mode) -> None:
    """Restore a backup. Exit with 1 if any of it could not be restored, or was never exported."""
    with opened() as session, explaining_files(folder):
        if (manifest := backup.read_manifest(folder)) is None:
            raise ConfigurationError(f"{folder} has no {MANIFEST}, so `export --all` did not write it.")
        if not manifest.finished:
            raise ConfigurationError(f"The export to {folder} did not finish. Run it again.")
        catalog = session.catalog(location, may_create=True)
        with reaching(catalog):  # A wrong address should fail once, and not for each thread.
            session.run(catalog.memories())
        restored = _restore(session, catalog, folder, manifest, apply=mode.goes_ahead)
        if mode.asks:
            changes = _changes_of_location(manifest, catalog)
            is_harmless = not (changes or restored.merged or restored.memories.replaced)
            confirm(" ".join([*changes, f"Restore {restored.summary(folder, catalog)}?"]), is_harmless)
            restored = _restore(session, catalog, folder, manifest, apply=True)
    if mode.as_json:
        print_json(
            {
                "dry_run": mode.dry_run,
                "threads": [{"thread_id": each} for each in restored.threads],
                "failed": restored.failed,
                "memories": restored.memories.stored,
                "failed_memories": list(restored.memories.problems),
                "missing": manifest.missing,
            }
        )
    else:
        say(
            f"{'Would restore' if mode.dry_run else 'Restored'} {restored.summary(folder, catalog)}.",
            *(f"{each['thread_id']!r}: {each['error']}" for each in restored.failed),
            *restored.memories.problems,
            *(f"This was not exported. {each}" for each in manifest.missing),
        )
    raise typer.Exit(bool(restored.failed or restored.memories.problems or manifest.missing))


def _changes_of_location(manifest: Manifest, catalog: Catalog) -> list[str]:
    """Say how the target differs from where the backup was made, since a flag may have been forgotten."""
    changes = []
    if manifest.user_id not in (None, catalog.caller.user_id):
        changes.append(f"This is the backup of user {manifest.user_id}.")
    if manifest.prefix != catalog.prefix:
        changes.append(f"The backup was made under the prefix {manifest.prefix}.")
    return changes


def _restore(
    session: Invocation, catalog: Catalog, folder: Path, manifest: Manifest, *, apply: bool
) -> _Restored:
    merges: dict[str, bool] = {}
    errors: dict[str, str] = {}

    async def restore(thread_id: str) -> None:
        try:
            merges[thread_id] = await _restore_thread(catalog, folder, thread_id, apply)
        except (ConfigurationError, DamagedThreadError) as error:
            errors[thread_id] = str(error)

    with progress_bar("Restoring threads" if apply else "Checking threads") as progress:
        session.run(for_each(manifest.threads, restore, progress))
    memories = RestoredMemories()
    if manifest.memories:
        try:
            memories = _restore_memories(session, catalog, folder / MEMORIES_FILE, apply)
        except ConfigurationError as error:
            memories = RestoredMemories(problems=(str(error),))
    failed = [{"thread_id": thread_id, "error": error} for thread_id, error in sorted(errors.items())]
    return _Restored(sorted(merges), sum(merges.values()), memories, failed)


async def _restore_thread(catalog: Catalog, folder: Path, thread_id: str, apply: bool) -> bool:
    """Return whether the thread was there already."""
    with (
        explaining_files(path := folder / thread_file(thread_id)),
        exporting.opened(path, ThreadFile) as file,
    ):
        if file.header.thread_id != thread_id:
            raise ConfigurationError(f"{path} holds another thread, {file.header.thread_id!r}.")
        target = await catalog.find(thread_id) or catalog.new_thread(*file.header)
        if file.header.user_isolation and not exporting.header_of(target).user_isolation:
            raise ConfigurationError(_NOT_ISOLATED)
        existing = await Listing.of(target) if catalog.exists else None
        if existing:
            await file.require_fits(existing)
        if apply:
            await file.store_in(target, UNWATCHED)
        return bool(existing and existing.checkpoints)


def _restore_memories(session: Invocation, catalog: Catalog, path: Path, apply: bool) -> RestoredMemories:
    with explaining_files(path), exporting.opened(path, MemoriesFile) as file:
        memories = session.run(catalog.memories())
        memories = memories or Memories(
            Collection(catalog.connection, catalog.prefix, *file.header), catalog.client
        )
        if file.header.user_isolation and not memories.collection.user_isolation:
            raise ConfigurationError(f"No memories were restored. {_NOT_ISOLATED}")
        with progress_bar("Restoring memories" if apply else "Checking memories") as progress:
            return session.run(file.store_in(memories, progress, apply=apply))
