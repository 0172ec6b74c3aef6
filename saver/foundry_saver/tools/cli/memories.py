"""`memories` lists, shows and deletes what `FoundryStore` has stored. It renews nothing."""

from __future__ import annotations

import json
import shlex
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from ...errors import ConfigurationError, DamagedThreadError
from ..inspection.text import plain
from ..inspection.values import iso_time
from .options import Location, Mode
from .reports import count_memories, located
from .session import opened
from .terminal import columns, confirm, local_time, print_json, say

if TYPE_CHECKING:
    from ...format.memories import MemoryName, MemoryRecord

PREVIEW_LENGTH = 60


def memories(
    labels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LABEL]...", help="A namespace, or the start of one.", show_default=False),
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Only this memory, shown whole.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete those memories.")] = False,
    *,
    location: Location,
    mode: Mode,
) -> None:
    """List a user's memories, show one, or delete a namespace.

    Example: foundry-saver memories notes work --user bob
    """
    if not labels and (delete or key is not None):
        raise typer.BadParameter("--key and --delete need a namespace, with one LABEL for each of its parts.")
    from ...store.batches import labels as checked_labels
    from ...store.maintenance import names_under
    from ..inspection.contents import for_each

    namespace = checked_labels(labels or [])
    problems: list[str] = []

    async def read(name: MemoryName) -> MemoryRecord | None:
        try:
            return await stored.get(name.item_key) if stored else None
        except DamagedThreadError as error:
            problems.append(str(error))
            return None

    with opened(location, only_looks=not delete) as session:
        session.require_database()
        stored = session.reach(session.catalog.memories())
        names = session.reach(names_under(stored, namespace)) if stored else []
        which = f"under {namespace!r}" if namespace else "in any namespace"
        if key is not None:
            names = [name for name in names if name == (namespace, key)]
            which = f"named {key!r} in {namespace!r}"
        which = located(
            which, session.catalog, is_shared=bool(stored and not stored.collection.user_isolation)
        )
        if delete:
            what = f"{count_memories(len(names))} {which}"
            if stored and names and not mode.dry_run:
                if mode.asks:
                    confirm(f"Delete {what}?")
                session.run("Deleting", partial(for_each, [name.item_key for name in names], stored.delete))
            if mode.as_json:
                print_json({"dry_run": mode.dry_run, "deleted": [name._asdict() for name in names]})
            else:
                say(f"{'Would delete' if mode.dry_run else 'Deleted'} {what}.")
            return
        records = list(filter(None, session.run("Reading", partial(for_each, names, read))))
    if key is not None and not (records or problems):
        raise ConfigurationError(f"There is no memory {which}.")
    if mode.as_json:
        print_json({"memories": list(map(_as_json, records)), "failed": problems})
    elif not (records or problems):
        say(f"No memories {which}. See also --prefix, --user and --call-id.")
    elif key is not None and records:
        say(*json.dumps(_as_json(records[0]), indent=2, ensure_ascii=False).split("\n"))
    else:
        titles = [plain(title, "bold") for title in ("namespace", "key", "updated", "value")]
        say(*columns([titles, *map(_row, records)]), *problems)
    raise typer.Exit(bool(problems))


def _as_json(record: MemoryRecord) -> dict[str, object]:
    times = {"created_at": iso_time(record.created_at), "updated_at": iso_time(record.updated_at)}
    return {**record.name._asdict(), "value": record.value, **times, "dims": record.dims or None}


def _row(record: MemoryRecord) -> list[Text]:
    """Spell the namespace and the key as a shell takes them, so that they can be copied."""
    value = json.dumps(record.value, ensure_ascii=False)
    preview = value if len(value) <= PREVIEW_LENGTH else f"{value[: PREVIEW_LENGTH - 1]}…"
    namespace, key = record.name
    return list(map(plain, (shlex.join(namespace), shlex.quote(key), local_time(record.updated_at), preview)))
