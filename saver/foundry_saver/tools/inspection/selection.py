"""A selection is the threads that a command works on: one that was named, or all that some filters choose.

Threads are visited side by side. Only a small result is kept of each, since there may be very many.
"""

import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Generic, Literal, NamedTuple, TypeVar

from ...client.api import MAX_CONCURRENT_REQUESTS
from ...client.concurrency import Work
from ...client.connection import Json
from ...errors import AccessDeniedError, ConfigurationError, SaverError, StoreUnavailableError
from ...format import names
from ...progress import UNWATCHED, Progress
from ...threads import Listing, Thread, listed_address
from .catalog import Catalog
from .contents import for_each, require_known_format
from .summaries import last_activity, summary_of

T = TypeVar("T")

FAILURES_IN_AN_OUTAGE = MAX_CONCURRENT_REQUESTS  # So many threads are in hand when an outage begins.

# LangGraph's Responses host hashes the user into a thread's id. Its Invocations host hashes the user and a
# session together, so the user's id alone does not tell whose such a thread is.
_OF_A_USER = re.compile("(user-[0-9a-f]{64}):.*", re.DOTALL)
_OF_A_SESSION = re.compile("session-[0-9a-f]{64}")


class Doubt(StrEnum):
    """Each value tells the user why a command could not decide whether to include a thread."""

    HASHED_ID = (
        "langchain-azure-ai's saver stored only a hash of the id. `foundry-saver threads` lists such hashes. "
        "Give each thread that should be included as THREAD, by its id or its hash."
    )
    UNKNOWN_USER = "Each id holds a hash of its user's id, which a call id does not reveal. Add --user."
    UNKNOWN_SESSION = (
        "The Invocations host makes a thread's id from `session-` and the SHA-256 of the user's id, a zero "
        "byte and the session's id. Work out the ids of this user's sessions, and give each as THREAD."
    )


class Outcome(NamedTuple, Generic[T]):
    """What an action returned for one thread."""

    thread_id: str
    store_name: str
    is_shared: bool
    result: T


def hosts_name_for(user_id: str) -> str:
    """Return what the Responses host puts before a colon at the start of this user's thread ids."""
    return f"user-{hashlib.sha256(user_id.encode()).hexdigest()}"


async def find_thread(catalog: Catalog, wanted: str) -> list[Listing]:
    """List the thread with this id or hash. If there is none, list each whose id ends so."""
    exact = [wanted]
    if catalog.caller.user_id:  # The published saver stores only a hash of so long an id.
        exact.append(f"{hosts_name_for(catalog.caller.user_id)}:{wanted}")
    for thread_id in exact:
        listing = await catalog.listing(thread_id)
        if listing and listing.entries:
            return [listing]

    async def ending_so(store: Json) -> Listing | None:
        thread = await catalog.thread_in(store)
        if not thread.address.thread_id.endswith(wanted):
            return None
        return await Listing.of(thread, any_format=True)

    listings = await for_each(await catalog.stores(), ending_so, UNWATCHED)
    return [listing for listing in listings if listing and listing.entries]


@dataclass
class Selection:
    """A selection visits its threads, and notes those that failed or that it left alone.

    A store without user isolation is nobody's own. So `takes_shared` says which of those a selection for a
    user visits: none, those that a host has named for that user, or all.
    """

    catalog: Catalog
    stores: list[Json] = field(default_factory=list)
    only: Listing | None = None  # A thread that was named takes the place of `stores` and the filters.
    match: str | None = None
    idle: int | None = None
    status: str | None = None
    next: str | None = None
    takes_shared: Literal["none", "named", "all"] = "named"
    any_format: bool = False
    deletes: bool = False

    failed: dict[str, SaverError] = field(default_factory=dict)
    # These hold the ids of threads that were left alone. A thread may be in more than one.
    shared: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)  # Shared, and named for the user.
    undecided: dict[str, Doubt] = field(default_factory=dict)
    _unanswered: int = 0

    async def run(
        self, action: Callable[[Listing, Progress], Work[T | None]], progress: Progress
    ) -> list[Outcome[T]]:
        """Return the threads for which `action` had a result. Only a named thread's error is raised."""

        async def act(listing: Listing, progress: Progress) -> Outcome[T] | None:
            if not self.any_format:
                require_known_format(listing)
            result, thread = await action(listing, progress), listing.thread
            if result is None:
                return None
            self._unanswered = 0  # Only a result shows that an outage is over, since reads alone may work.
            is_shared = not thread.settings.user_isolation
            return Outcome(thread.address.thread_id, thread.store_name, is_shared, result)

        async def visit(store: Json) -> Outcome[T] | None:
            thread_id = listed_address(self.catalog.prefix, store["name"]).thread_id
            try:
                thread = await self.catalog.thread_in(store)
                thread_id = thread.address.thread_id
                listing = await self._list_if_chosen(thread)
                if listing and self.deletes and not store["prefix_is_sure"]:
                    raise ConfigurationError(
                        "This thread may belong to another prefix, since its store's name keeps only the "
                        "start of a long one. If it should be included, give it as THREAD."
                    )
                return await act(listing, UNWATCHED) if listing else None
            except SaverError as error:
                self._note_failure(thread_id, error)
                return None

        if self.only:
            outcomes = [await act(self.only, progress)]
        else:
            outcomes = await for_each(self.stores, visit, progress)
        return sorted(filter(None, outcomes), key=lambda outcome: outcome.thread_id)

    def narrow_to(self, outcomes: list[Outcome[T]]) -> None:
        """From now on visit only these threads, and each only if the filters still choose it."""
        kept = {outcome.store_name for outcome in outcomes}
        self.stores = [store for store in self.stores if store["name"] in kept]

    def _note_failure(self, thread_id: str, error: SaverError) -> None:
        self.failed[thread_id] = error
        if isinstance(error, StoreUnavailableError | AccessDeniedError):
            self._unanswered += 1
            # Otherwise each of thousands of threads would wait out its own retries.
            if self._unanswered >= FAILURES_IN_AN_OUTAGE or self._unanswered == len(self.stores):
                raise error

    async def _list_if_chosen(self, thread: Thread) -> Listing | None:
        """A thread that its id rules out costs no request."""
        thread_id = thread.address.thread_id
        is_shared = (
            self.catalog.has_user and not thread.settings.user_isolation and self.takes_shared != "all"
        )
        is_hash = names.is_hash(thread_id)
        is_match = self.match is None or fnmatchcase(thread_id, self.match)
        if is_shared and is_match:
            self.shared.add(thread_id)
        may_be_chosen = is_match and (not is_shared or self._may_be_the_users(thread_id))
        if not (is_hash or may_be_chosen):
            return None
        listing = await Listing.of(thread, any_format=True)
        if not (listing.entries and self._is_idle(listing) and await self._has_status(listing)):
            return None
        if is_match and not is_shared:
            return listing
        if is_hash:
            # This saver's checkpoints hold a long id, so with one of those the id only looks like a hash.
            if all(entry.is_published for entry in listing.checkpoints):
                self.undecided[thread_id] = Doubt.HASHED_ID
        elif _OF_A_SESSION.fullmatch(thread_id):
            self.undecided[thread_id] = Doubt.UNKNOWN_SESSION
        elif not self.catalog.caller.user_id:
            self.undecided[thread_id] = Doubt.UNKNOWN_USER
        elif self.takes_shared == "named":
            self.shared.discard(thread_id)
            return listing
        else:
            self.named.add(thread_id)
        return None

    def _may_be_the_users(self, thread_id: str) -> bool:
        user_id = self.catalog.caller.user_id
        named = _OF_A_USER.fullmatch(thread_id)
        if named:
            return not user_id or named[1] == hosts_name_for(user_id)
        return bool(_OF_A_SESSION.fullmatch(thread_id))

    def _is_idle(self, listing: Listing) -> bool:
        return self.idle is None or last_activity(listing) <= time.time() - self.idle

    async def _has_status(self, listing: Listing) -> bool:
        if self.status is None and self.next is None:
            return True
        summary = await summary_of(listing)
        return self.status in (None, *summary.statuses) and self.next in (None, *(summary.next or ()))
