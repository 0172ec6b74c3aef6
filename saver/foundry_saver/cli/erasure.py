"""Erasing a user deletes the items that State Store holds as theirs. This finds what that cannot reach.

A thread or a memory may name the user although all users share it, or although it was stored by a call that
named nobody. It is not deleted unasked, since a name is only a convention.
"""

from contextlib import suppress
from typing import NamedTuple

from foundry_emulator import count

from ..client.connection import Json
from ..errors import AccessDeniedError, StoreRefusedError
from ..format.memories import Labels
from ..inspection.catalog import Catalog
from ..store.maintenance import names_under
from ..threads import Listing
from .bulk import Selection, hosts_name_for
from .options import Choice, Location
from .terminal import progress_bar

# Hosted storage may refuse a call that names no user. Then it has stored nothing for one either.
_REFUSALS = (AccessDeniedError, StoreRefusedError)


class Remainder(NamedTuple):
    """An erasure left `what`, and `command` deletes it."""

    what: str
    command: str


def remainders(selection: Selection, stores: list[Json], location: Location, yes: bool) -> list[Remainder]:
    """Return what is named for the user who was just erased, and is still there."""
    if not location.user:
        return []
    consent = ["--yes"] if yes else []
    nobody, name = location._replace(user=None, call_id=None), hosts_name_for(location.user)
    unowned = Selection(selection.session, selection.session.catalog(nobody), Choice(match=f"{name}:*"))
    found = []
    strays = _threads(unowned, [store for store in stores if store["user_isolation"]])
    if threads := strays | selection.named:
        command = (nobody if strays else location).command(
            "delete", "--all", "--match", f"{name}:*", *consent
        )
        found.append(Remainder(count(len(threads), "thread"), command))
    labels = {location.user, name, name.removeprefix("user-")}
    with progress_bar("Listing memories"):
        own = selection.session.run(selection.catalog.memories())
        where, catalog = (
            (nobody, unowned.catalog)
            if own and own.collection.user_isolation
            else (location, selection.catalog)
        )
        namespaces = selection.session.run(_namespaces(catalog, labels)) if own else []
    for namespace in namespaces:
        command = where.command("memories", "--delete", *consent, "--", *namespace)
        found.append(Remainder(f"the memories in {namespace!r}", command))
    return found


def _threads(selection: Selection, stores: list[Json]) -> set[str]:
    async def exists(listing: Listing, store: Json) -> bool:
        return True

    with suppress(*_REFUSALS):
        outcomes = selection.run("Looking for what remains", stores, exists)
        for each in outcomes:
            if each.error and not isinstance(each.error, _REFUSALS):
                raise each.error
        return {each.thread_id for each in outcomes if each.result}
    return set()


async def _namespaces(catalog: Catalog, labels: set[str]) -> list[Labels]:
    """Return the namespaces that have one of these labels, each cut after it."""
    with suppress(*_REFUSALS):
        memories = await catalog.memories()
        namespaces = {name.namespace for name in await names_under(memories, ())} if memories else set()
        depths = {ns: [n for n, label in enumerate(ns, 1) if label in labels] for ns in namespaces}
        return sorted({ns[: own[0]] for ns, own in depths.items() if own})
    return []
