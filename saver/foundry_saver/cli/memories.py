"""`foundry-saver memories` lists, shows and deletes what `FoundryStore` has stored. It renews nothing."""

import json
import shlex
from collections.abc import Sequence

import typer
from rich.text import Text

from ..client.connection import Json
from ..errors import ConfigurationError, DamagedThreadError
from ..format.memories import MemoryName, MemoryRecord
from ..inspection.catalog import Catalog
from ..inspection.contents import for_each
from ..inspection.text import plain
from ..inspection.values import iso_time
from ..store.batches import labels as checked_labels
from ..store.items import Memories
from ..store.maintenance import names_under
from .options import Location, Mode
from .reports import confirm, default_user, located, print_json, report, whose
from .session import Invocation, opened, reaching, require_database
from .terminal import columns, count_memories, local_time, progress_bar, say

PREVIEW_LENGTH = 60


def show_memories(location: Location, labels: Sequence[str], key: str | None, as_json: bool) -> None:
    """List the memories under a namespace, or print the one with this key."""
    problems: list[str] = []

    async def read(name: MemoryName) -> MemoryRecord | None:
        try:
            return await memories.get(name.item_key) if memories else None
        except DamagedThreadError as error:
            problems.append(str(error))
            return None

    with opened() as session:
        catalog, memories, names = _find(session, location, labels, key)
        with progress_bar("Reading memories") as progress:
            records = list(filter(None, session.run(for_each(names, read, progress))))
        if key is not None and not (records or problems):
            raise ConfigurationError(f"There is no memory {_where(labels, key, catalog, memories)}.")
    if as_json:
        print_json({"memories": list(map(_as_json, records)), "failed": problems})
    elif not (records or problems):
        say(f"No memories {_where(labels, key, catalog, memories)}. See also --prefix, --user and --call-id.")
    elif key is not None and records:
        say(*json.dumps(_as_json(records[0]), indent=2, ensure_ascii=False).split("\n"))
    else:
        titles = [plain(title, "bold") for title in ("namespace", "key", "updated", "value")]
        say(*columns([titles, *map(_row, records)]), *problems)
    raise typer.Exit(bool(problems))


def delete_memories(location: Location, labels: Sequence[str], key: str | None, mode: Mode) -> None:
    """Delete the memories under a namespace, or the one with this key."""
    with opened() as session:
        catalog, memories, names = _find(session, location, labels, key)
        what = f"{count_memories(len(names))} {_where(labels, key, catalog, memories)}"
        if memories and names and not mode.dry_run:
            confirm(f"Delete {what}?", mode.yes)
            with progress_bar("Deleting memories") as progress:
                session.run(for_each([name.item_key for name in names], memories.delete, progress))
    sentence = f"{'Would delete' if mode.dry_run else 'Deleted'} {what}."
    report(mode, sentence, dry_run=mode.dry_run, deleted=[name._asdict() for name in names])


def _find(
    session: Invocation, location: Location, labels: Sequence[str], key: str | None
) -> tuple[Catalog, Memories | None, list[MemoryName]]:
    namespace = checked_labels(labels)
    require_database(catalog := session.catalog(location))
    with reaching(catalog), progress_bar("Listing memories"):
        memories = session.run(catalog.memories())
        names = session.run(names_under(memories, namespace)) if memories else []
    return catalog, memories, [name for name in names if key is None or name == (namespace, key)]


def _where(labels: Sequence[str], key: str | None, catalog: Catalog, memories: Memories | None) -> str:
    is_shared = memories and not memories.collection.user_isolation
    owner = "shared by all users" if is_shared else whose(catalog.caller) or default_user(catalog)
    if key is not None:
        return located(f"named {MemoryName(tuple(labels), key)}", catalog, owner)
    return located(f"under {tuple(labels)!r}" if labels else "in any namespace", catalog, owner)


def _as_json(record: MemoryRecord) -> Json:
    times = {"created_at": iso_time(record.created_at), "updated_at": iso_time(record.updated_at)}
    return {**record.name._asdict(), "value": record.value, **times, "dims": record.dims or None}


def _row(record: MemoryRecord) -> list[Text]:
    """Spell the namespace and the key as a shell takes them, so that they can be copied."""
    value = json.dumps(record.value, ensure_ascii=False)
    preview = value if len(value) <= PREVIEW_LENGTH else f"{value[: PREVIEW_LENGTH - 1]}…"
    namespace, key = record.name
    return list(map(plain, (shlex.join(namespace), shlex.quote(key), local_time(record.updated_at), preview)))
