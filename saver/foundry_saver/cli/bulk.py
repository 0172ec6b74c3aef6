"""A command with `--all` works on threads side by side, through one client that waits out throttling.

Only a name and a small result are kept of each thread, since there may be very many.
"""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Generic, Literal, NamedTuple, TypeVar

from foundry_emulator import count

from ..client.api import MAX_CONCURRENT_REQUESTS
from ..client.concurrency import Work
from ..client.connection import Json
from ..errors import AccessDeniedError, SaverError, StoreUnavailableError
from ..format import names
from ..inspection.catalog import Catalog
from ..inspection.contents import for_each
from ..inspection.summaries import last_activity, summary_of
from ..threads import Listing, Thread, listed_address
from .options import Choice
from .reports import default_user, whose
from .session import Invocation, reaching
from .terminal import progress_bar

T = TypeVar("T")

FAILURES_IN_AN_OUTAGE = MAX_CONCURRENT_REQUESTS  # This many threads are in hand when an outage begins.

# LangGraph's Responses host hashes the user into the first of these. Its Invocations host hashes the user
# and a session together into the second, so that the user's id alone does not tell whose such a thread is.
_OF_A_USER, _OF_A_SESSION = (
    re.compile("(user-[0-9a-f]{64}):.*", re.DOTALL),
    re.compile("session-[0-9a-f]{64}"),
)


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


def hosts_name_for(user_id: str) -> str:
    """Return what the Responses host puts before a colon at the start of this user's thread ids."""
    return f"user-{hashlib.sha256(user_id.encode()).hexdigest()}"


async def in_known_format(listing: Listing) -> Listing:
    """Return the listing, or raise if a newer release wrote one of its items."""
    for entry in listing.entries:
        entry.require_known_format()
    return listing


class ThreadOutcome(NamedTuple, Generic[T]):
    """An action on one thread ends in either a result or an error."""

    store: Json
    thread_id: str
    result: T | None = None
    error: SaverError | None = None


def failures(outcomes: Sequence[ThreadOutcome[T]]) -> list[Json]:
    """Return the threads that failed, as a JSON report lists them."""
    return [{"thread_id": each.thread_id, "error": str(each.error)} for each in outcomes if each.error]


@dataclass
class Selection:
    """A selection visits the threads that the flags choose, and notes those that it leaves alone.

    A store without user isolation is nobody's own. So `takes_shared` says which of those a selection for a
    user visits: none, those that a host has named for that user, or all.
    """

    session: Invocation
    catalog: Catalog
    choice: Choice
    takes_shared: Literal["none", "named", "all"] = "named"
    # These hold the ids of threads that were left alone. A thread may be in more than one.
    shared: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)  # They are shared, and named for the user.
    undecided: dict[str, Doubt] = field(default_factory=dict)
    _unanswered: int = 0

    def stores(self) -> list[Json]:
        """List the stores of all threads under the prefix, chosen or not."""
        with reaching(self.catalog), progress_bar("Listing threads"):
            return self.session.run(self.catalog.stores()) if self.catalog.exists else []

    def run(
        self, doing: str, stores: Sequence[Json], action: Callable[[Listing, Json], Work[T | None]]
    ) -> list[ThreadOutcome[T]]:
        """Return the outcome of each thread for which `action` had a result, or that failed."""
        with progress_bar(doing) as progress:
            outcomes = self.session.run(for_each(stores, lambda store: self._visit(store, action), progress))
        return sorted(filter(None, outcomes), key=lambda each: each.thread_id)

    def left_out(self, outcomes: Sequence[ThreadOutcome[T]]) -> Json:
        """Return the fields of a JSON report that say what the command has not covered."""
        return {
            "failed": failures(outcomes),
            "undecided": sorted(self.undecided),
            "shared_threads_left": len(self.shared),
        }

    def doubts(self) -> Iterator[str]:
        """Say how many threads were undecided, and why."""
        for doubt, number in sorted(Counter(self.undecided.values()).items()):
            yield f"Could not tell whether to include {count(number, 'thread')}. {doubt}"

    def remarks(self, outcomes: Sequence[ThreadOutcome[T]]) -> Iterator[str]:
        """Say what the command has not covered."""
        if failed := failures(outcomes):
            yield from (f"{each['thread_id']!r}: {each['error']}" for each in failed)
            yield f"{count(len(failed), 'thread')} could not be dealt with, for the reasons above."
        if self.shared:
            threads = count(len(self.shared), "thread")
            yield f"Left alone: {threads} without user isolation, which all users share."
            if self.choice.match:
                yield "To include shared threads that match, leave out --user and --call-id."
        yield from self.doubts()
        if not whose(self.catalog.caller):
            yield (
                "Where a store has user isolation, this covers only the items of "
                f"{default_user(self.catalog)}. Other users' cannot be listed: name each with --user."
            )

    async def _visit(
        self, store: Json, action: Callable[[Listing, Json], Work[T | None]]
    ) -> ThreadOutcome[T] | None:
        thread_id = listed_address(self.catalog.prefix, store["name"]).thread_id
        try:
            thread = await self.catalog.thread_in(store)
            thread_id = thread.address.thread_id
            is_shared = bool(whose(self.catalog.caller)) and not store["user_isolation"]
            listing = await self._select(thread, is_shared and self.takes_shared != "all")
            result = await action(listing, store) if listing else None
        except SaverError as error:
            if isinstance(error, StoreUnavailableError | AccessDeniedError):
                self._unanswered += 1
                if self._unanswered >= FAILURES_IN_AN_OUTAGE:
                    raise  # Otherwise each of thousands of threads would wait out its own retries.
            return ThreadOutcome(store, thread_id, error=error)
        if result is None:
            return None
        self._unanswered = 0  # Only a result shows that the outage is over, since reads alone may still work.
        return ThreadOutcome(store, thread_id, result)

    async def _select(self, thread: Thread, is_shared: bool) -> Listing | None:
        """List a thread if it is chosen. One that its id rules out costs no request."""
        thread_id = thread.address.thread_id
        is_hash = names.is_hash(thread_id)
        is_match = self.choice.match is None or fnmatchcase(thread_id, self.choice.match)
        if is_shared and is_match:
            self.shared.add(thread_id)
        if not (is_hash or (is_match and (not is_shared or self._may_be_the_users(thread_id)))):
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
        if named := _OF_A_USER.fullmatch(thread_id):
            return not user_id or named[1] == hosts_name_for(user_id)
        return bool(_OF_A_SESSION.fullmatch(thread_id))

    def _is_idle(self, listing: Listing) -> bool:
        return self.choice.idle is None or last_activity(listing) <= time.time() - self.choice.idle

    async def _has_status(self, listing: Listing) -> bool:
        status, node = self.choice.status, self.choice.next
        if status is None and node is None:
            return True
        if (summary := await summary_of(listing.thread, in_known_format(listing))) is None:
            return False
        return status in (None, *summary.statuses) and node in (None, *(summary.next or ()))
