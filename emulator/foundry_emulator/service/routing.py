"""Hands each request to the service that it is for."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from ..clock import Clock
from ..profile import Profile
from ..seed import Aliases
from ..storage.database import Database
from .calls import SERVICES, Call, bearer_token
from .conversations import calls as conversation_calls
from .conversations.operations import Conversations
from .responses import calls as response_calls
from .responses.operations import ResponsesStorage
from .state_store import calls as store_calls
from .state_store.limits import max_body_bytes
from .state_store.operations import StateStore
from .users import STORAGE_USER
from .wire import Refusal, Request, Response

_TASKS = re.compile(r".*/tasks(?:/[^/]*)?")


def parse(request: Request, users: Mapping[str, str], profile: Profile) -> Call:
    """Return the validated call, or raise a `Refusal`. `users` maps call ids to the users they stand for."""
    bearer_token(request.headers)
    if profile.user_header == "ignored":
        headers = {name: value for name, value in request.headers.items() if name != STORAGE_USER}
        request = replace(request, headers=headers)
    path = request.url.partition("?")[0]
    for service in (store_calls, response_calls, conversation_calls):
        route = service.PATH.fullmatch(path)
        if route:
            call: Call = service.parse(request, route, users, profile)
            return call
    if _TASKS.fullmatch(path):
        raise Refusal(
            501,
            "Resilient tasks are not emulated."
            " Set AGENTSERVER_TASKS_BACKEND=local, and the host keeps them in files.",
        )
    raise Refusal(
        404,
        "The emulator has no such route. It serves State Store, Responses storage and conversations."
        " A model must be called under the project's endpoint, at openai/v1/.",
    )


def largest_body_bytes(profile: Profile) -> int:
    """Return the size past which every service refuses a body, so that the rest need not be read."""
    return max(max_body_bytes(profile), profile.max_response_bytes)


class Services:
    """Its coroutines are for `Database.run`."""

    def __init__(self, database: Database, clock: Clock, profile: Profile, seed: int) -> None:
        self._clock = clock
        self._state_store = StateStore(database, profile, seed)
        self._responses = ResponsesStorage(database, profile)
        self.conversations = Conversations(self._responses)
        self.places = self._state_store.records.places
        self._sweep_second = 0
        self._swept: set[str | None] = set()  # Names of stores, and None for Responses storage.

    async def run(self, call: Call, *, expire: bool = True) -> Response:
        """Answer a call, or raise a `Refusal`. The inspector reads without deleting expired items."""
        now = int(self._clock.now())
        if expire:
            await self._expire(call, now)
        operation = getattr(self._service_of(call), call.operation)
        response: Response = await operation(call, now)
        return response

    async def tags_of(self, call: Call) -> Mapping[str, str]:
        """Return the tags that a request carries or, if it reads or deletes an item, that the item has."""
        if call.operation in ("get_item", "delete_item"):
            return await self._state_store.stored_tags(call)
        return call.tags

    async def copy_of_aliases(self) -> Aliases:
        """Copy the aliases for a snapshot, so that ties fall in the same order after a restore."""
        return deepcopy(self.places.aliases)

    def start_from(self, aliases: Aliases) -> None:
        """Forget what was known of the database's content, which has been replaced."""
        self.places.aliases = aliases
        self._swept = set()

    async def _expire(self, call: Call, now: int) -> None:
        """Delete what has expired where the call will look. Times are whole seconds, so once in each does."""
        if now != self._sweep_second:
            self._sweep_second, self._swept = now, set()
        swept = self._swept
        store = call.store if call.operation in SERVICES["state_store"] else None
        if store in swept:
            return
        if store is None:
            await self._responses.records.expire(now)
        else:
            await self._state_store.records.expire(store, now)
        swept.add(store)

    def _service_of(self, call: Call) -> StateStore | ResponsesStorage | Conversations:
        if call.operation in SERVICES["state_store"]:
            return self._state_store
        if call.operation in SERVICES["responses"]:
            return self._responses
        return self.conversations
