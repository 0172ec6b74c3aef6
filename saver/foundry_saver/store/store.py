"""LangGraph's store interface. `BaseStore` turns each of its methods into a batch."""

import math
from collections.abc import Iterable
from functools import partial

from langgraph.store.base import BaseStore, IndexConfig, Op, PutOp, Result, TTLConfig

from ..client.api import Client
from ..client.caller import current_caller
from ..client.concurrency import Work
from ..client.endpoint import Credential, Endpoint, StorageEndpoint, Transport
from ..client.session import Session, SessionOwner
from ..client.tracing import traced
from ..errors import ConfigurationError
from ..format import memories as layout
from ..format import names
from ..format.names import DEFAULT_PREFIX
from . import batches
from .memories import NEVER_EXPIRES, Collection, Memories

_METHODS = {"GetOp": "get", "PutOp": "put", "SearchOp": "search", "ListNamespacesOp": "list_namespaces"}
# The service hides and removes expired items by itself, so the last two have nothing left to decide.
_TTL_SETTINGS = ("default_ttl", "refresh_on_read", "omit_expired", "sweep_interval_minutes")


class FoundryStore(BaseStore, SessionOwner):
    """Keeps LangGraph's long-term memories in Foundry State Store.

    Results come in order of namespace, then key. One store serves sync and async graphs, on any thread or
    event loop. Closing it is optional.

    Args:
        credential: As for `FoundryCheckpointSaver`, as are `endpoint`, `api_version` and `transport`.
        store_name_prefix: Tells one app's memories from another's. Give the saver's, so that erasing a
            user reaches both.
        user_isolation: Whether each user sees only their own memories. Fixed at the first `put`.
        ttl: `default_ttl`, in minutes, applies to every memory, and is fixed at the first `put`.
            Without it, memories never expire.
        index: Refused, since there is no semantic search.
    """

    supports_ttl = True

    def __init__(
        self,
        credential: Credential | None = None,
        endpoint: str | StorageEndpoint | None = None,
        *,
        store_name_prefix: str = DEFAULT_PREFIX,
        user_isolation: bool = True,
        ttl: TTLConfig | None = None,
        index: IndexConfig | None = None,
        api_version: str = "v1",
        transport: Transport | None = None,
    ) -> None:
        if index is not None:
            raise batches.no_semantic_search("index")
        if not (prefix := names.require_text("store_name_prefix", store_name_prefix.rstrip("/"))):
            raise ConfigurationError("store_name_prefix must not be empty.")
        collection = partial(
            Collection,
            name=layout.store_name(prefix),
            user_isolation=user_isolation,
            item_ttl_seconds=NEVER_EXPIRES if ttl is None else _ttl_seconds(ttl),
        )
        self.ttl_config = ttl and ttl.copy()
        self._ttl_minutes = (ttl or {}).get("default_ttl")
        self._session: Session[Collection] = Session(
            Endpoint.choose(credential, endpoint, api_version, transport), collection
        )

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with traced(_span_name(ops := list(ops))):
            return self._session.run(self._work(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        with traced(_span_name(ops := list(ops))):
            return await self._session.arun(self._work(ops))

    def _work(self, ops: list[Op]) -> Work[list[Result]]:
        collection = self._session.state()
        memories = Memories(collection, Client(collection.connection, current_caller()))
        return batches.run(memories, ops, self._ttl_minutes)


def _ttl_seconds(ttl: TTLConfig) -> int:
    if not isinstance(ttl, dict) or not set(ttl) <= set(_TTL_SETTINGS):
        raise ConfigurationError(f"ttl must be a dict with any of {', '.join(_TTL_SETTINGS)}.")
    if (minutes := ttl.get("default_ttl")) is None:
        return NEVER_EXPIRES
    if type(minutes) not in (int, float) or not 0 < minutes * 60 < 2**31 - 1:
        raise ConfigurationError("default_ttl must be a number of minutes above 0 and under 68 years.")
    return math.ceil(round(minutes * 60, 6)) or 1


def _span_name(ops: list[Op]) -> str:
    if len(ops) != 1:
        return "store.batch"
    is_delete = isinstance(ops[0], PutOp) and ops[0].value is None
    return f"store.{'delete' if is_delete else _METHODS.get(type(ops[0]).__name__, 'batch')}"
