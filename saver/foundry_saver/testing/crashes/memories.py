"""Reads the memories that a run left, whichever `FoundryStore` put them and for whichever user."""

from collections.abc import Iterable
from typing import Any

from langgraph.store.base import Item, SearchOp

from foundry_emulator import Emulator

from ...client.api import Client
from ...client.caller import Caller
from ...client.session import Session
from ...store.collection import Collection
from ...store.items import Memories
from ...store.searching import search

MAX_MEMORIES = 100_000


async def memories_of(sessions: Iterable[Session[Any]], emulator: Emulator, *, is_async: bool) -> list[Item]:
    """Read all that the stores among these sessions hold. They must be redirected to `emulator`."""
    everything = SearchOp((), limit=MAX_MEMORIES, refresh_ttl=False)
    by_name = {
        session.state().store.name: session for session in sessions if isinstance(session.state(), Collection)
    }
    found: list[Item] = []
    for name, session in sorted(by_name.items()):
        collection, call = session.state(), session.call_for(is_async=is_async)
        for user in emulator.users(name) if collection.user_isolation else [None]:
            memories = Memories(collection, Client(collection.connection, Caller(user_id=user)))
            found += await call(search(memories, everything, lambda _: True, None, newest_first=False))
    return found
