"""Erasing a user deletes their threads, then the rest that is stored as theirs, and looks for what remains.

A thread or a memory may name the user although all users share it, or although it was stored by a call that
named nobody. It is not deleted unasked, since a name is only a convention.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from ...errors import AccessDeniedError, StoreRefusedError
from ...format.memories import Labels
from ...progress import UNWATCHED, Progress
from ...store.maintenance import erase, names_under
from ...threads import Listing
from .catalog import Catalog
from .selection import Selection, hosts_name_for

# Hosted storage may refuse a call that names no user. Then it has stored nothing for one either.
_REFUSALS = (AccessDeniedError, StoreRefusedError)


@dataclass
class Erasure:
    """An erasure goes with the selection of all of one user's threads, and notes what it did beside them."""

    selection: Selection
    memories: int = 0
    memory_items: int = 0  # A failed write may leave parts with no memory.
    shares_memories: bool = False
    # These stay None where they are out of reach, as no request lists a user's responses.
    responses: int | None = None
    conversations: int | None = None
    # Named for the user, and still there.
    pattern: str = ""
    unowned_threads: set[str] = field(default_factory=set)
    namespaces_left: list[Labels] = field(default_factory=list)

    @property
    def threads_left(self) -> set[str]:
        """The threads that `pattern` matches, whether all users share them or they were stored for nobody."""
        return self.selection.named | self.unowned_threads

    @property
    def doubts_memories(self) -> bool:
        """Without the user's id, no shared namespace can be recognized as theirs."""
        return self.shares_memories and not self.selection.catalog.caller.user_id

    @property
    def is_unfinished(self) -> bool:
        """Whether State Store still holds something that is, or may be, about the user."""
        return bool(self.threads_left or self.namespaces_left or self.doubts_memories)

    async def erase_the_rest(self, *, apply: bool) -> None:
        """Delete the user's memories, and their responses in a database. Without `apply`, only count."""
        catalog = self.selection.catalog
        memories, user_id = await catalog.memories(), catalog.caller.user_id
        self.shares_memories = bool(memories and not memories.collection.user_isolation)
        if memories and not self.shares_memories:
            self.memories, self.memory_items = await erase(memories, apply=apply)
        if catalog.endpoint.database and user_id:
            self.responses, self.conversations = await catalog.in_database(
                lambda emulator: emulator.erase_responses(user_id, dry_run=not apply)
            )

    async def find_remains(self) -> None:
        """Look for what is named for the user. A call id alone gives no name to look for."""
        catalog = self.selection.catalog
        if not catalog.caller.user_id:
            return
        name, nobodys = hosts_name_for(catalog.caller.user_id), catalog.for_nobody()
        self.pattern = f"{name}:*"
        self.unowned_threads = await _unowned_threads(nobodys, self.pattern)
        labels = {catalog.caller.user_id, name, name.removeprefix("user-")}
        self.namespaces_left = await _namespaces(catalog if self.shares_memories else nobodys, labels)


async def _unowned_threads(catalog: Catalog, pattern: str) -> set[str]:
    async def exists(listing: Listing, progress: Progress) -> bool:
        return True

    with suppress(*_REFUSALS):
        isolated = [store for store in await catalog.stores() if store["user_isolation"]]
        selection = Selection(catalog, isolated, match=pattern, any_format=True)
        outcomes = await selection.run(exists, UNWATCHED)
        for error in selection.failed.values():
            if not isinstance(error, _REFUSALS):
                raise error
        return {outcome.thread_id for outcome in outcomes}
    return set()


async def _namespaces(catalog: Catalog, labels: set[str]) -> list[Labels]:
    """Return the namespaces that have one of these labels, each cut after it."""
    found = set()
    with suppress(*_REFUSALS):
        memories = await catalog.memories()
        for name in await names_under(memories, ()) if memories else ():
            depths = [depth for depth, label in enumerate(name.namespace, 1) if label in labels]
            if depths:
                found.add(name.namespace[: depths[0]])
    return sorted(found)
