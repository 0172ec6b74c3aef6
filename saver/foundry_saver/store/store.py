"""`FoundryStore` is LangGraph's store interface. `BaseStore` turns each of its methods into a batch."""

import logging
import math
from collections.abc import Iterable
from functools import partial

from langgraph.store.base import BaseStore, IndexConfig, Op, PutOp, Result, TTLConfig

from ..client.api import Client
from ..client.caller import Callers
from ..client.concurrency import finish
from ..client.endpoint import Credential, Endpoint, StorageEndpoint, Transport
from ..client.session import Session, SessionOwner
from ..client.stores import NEVER_EXPIRES
from ..client.tracing import traced
from ..errors import ConfigurationError
from ..format import names
from ..format.names import DEFAULT_PREFIX
from .batches import Batch, labels
from .collection import Collection
from .index import Embedder, Index
from .items import Memories
from .reindexing import reindex

logger = logging.getLogger("foundry_saver")

_METHODS = {"GetOp": "get", "PutOp": "put", "SearchOp": "search", "ListNamespacesOp": "list_namespaces"}
# The service hides and removes expired items by itself, so the last two have nothing left to decide.
_TTL_SETTINGS = ("default_ttl", "refresh_on_read", "omit_expired", "sweep_interval_minutes")


class FoundryStore(BaseStore, SessionOwner):
    """Keeps LangGraph's long-term memories in Foundry State Store.

    One store serves sync and async graphs, on any thread or event loop. Closing it is optional.

    Args:
        credential: This, `endpoint`, `api_version` and `transport` mean what they do for the saver.
        store_name_prefix: Tells one app's memories from another's. Give the saver's, so that erasing a
            user reaches both.
        user_isolation: Whether each user sees only their own memories. The first `put` fixes it.
        ttl: Its `default_ttl`, in minutes, applies to every memory, and the first `put` fixes it.
            Without it, memories never expire.
        index: Turns on search by meaning, with `embed`, `dims` and optionally `fields`.
            Without it, a search's `query` is ignored.
        newest_first: Whether a search gives the most recently put memories first. By default they come
            in order of namespace, then key.
        require_user: Whether a call that names no user is an error, instead of going to the default user.
            By default it is one in a hosted agent, and once this store has served a named user.

    Raises:
        ConfigurationError: An argument is wrong.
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
        newest_first: bool = False,
        require_user: bool | None = None,
        api_version: str = "v1",
        transport: Transport | None = None,
    ) -> None:
        prefix = store_name_prefix.rstrip("/") if isinstance(store_name_prefix, str) else ""
        if not prefix:
            raise ConfigurationError("store_name_prefix must be a string, and must not be empty.")
        names.require_text("store_name_prefix", prefix)
        if not isinstance(user_isolation, bool):
            raise ConfigurationError("user_isolation must be True or False.")
        collection = partial(
            Collection,
            prefix=prefix,
            user_isolation=user_isolation,
            item_ttl_seconds=NEVER_EXPIRES if ttl is None else _ttl_seconds(ttl),
        )
        self.ttl_config = ttl and ttl.copy()
        self._ttl_minutes = (ttl or {}).get("default_ttl")
        self._index = Index(index) if index else None
        self._newest_first = newest_first
        self._callers = Callers(require_user=require_user, user_isolation=user_isolation)
        self._has_warned = False
        self._session: Session[Collection] = Session(
            Endpoint.choose(credential, endpoint, api_version, transport), collection
        )

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run several operations side by side, and return their results in order.

        Reads see none of the batch's writes. All its values are embedded in one call, and if that fails
        nothing is stored. Each write is atomic, but the batch is not.

        Raises:
            SaverError: An operation is wrong, a memory is damaged, or State Store failed.
        """
        return finish(self._batch(list(ops), is_async=False))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Do as `batch` does, without blocking the event loop."""
        return await self._batch(list(ops), is_async=True)

    def reindex(self, namespace_prefix: tuple[str, ...] = (), *, force: bool = False) -> int:
        """Embed the current user's memories that have no vectors, or vectors of another size.

        Each keeps its times, and the `index` argument of its put. One that is put or deleted meanwhile is
        left alone. After a failure, call it again.

        Args:
            namespace_prefix: Limits it to the memories under this prefix.
            force: Embeds every memory again, as is needed after a change of `fields`, or to another model
                with the same `dims`.

        Returns:
            The number of memories whose vectors were stored.

        Raises:
            SaverError: The store has no `index`, a memory is damaged, or State Store failed.
        """
        return finish(self._reindex(namespace_prefix, force, is_async=False))

    async def areindex(self, namespace_prefix: tuple[str, ...] = (), *, force: bool = False) -> int:
        """Do as `reindex` does, without blocking the event loop."""
        return await self._reindex(namespace_prefix, force, is_async=True)

    async def _batch(self, ops: list[Op], *, is_async: bool) -> list[Result]:
        with traced(_span_name(ops)):
            batch = Batch(ops, self._ttl_minutes)
            memories = self._memories()
            queries = {}
            if self._index:
                embedder = Embedder(self._index, is_async=is_async)
                queries = await embedder.of_queries(batch.queries)
                batch.puts = await embedder.with_vectors(batch.puts)
            elif batch.queries or any(record.fields for record in batch.puts):
                self._warn_of_no_index()
            call = self._session.call_for(is_async=is_async)
            return await call(batch.run(memories, queries, self._newest_first))

    async def _reindex(self, prefix: tuple[str, ...], force: bool, *, is_async: bool) -> int:
        with traced("store.reindex"):
            if not self._index:
                raise ConfigurationError("reindex() needs a FoundryStore that was given an index.")
            embedder = Embedder(self._index, is_async=is_async)
            call = self._session.call_for(is_async=is_async)
            return await reindex(self._memories(), embedder, call, labels(prefix), force)

    def _memories(self) -> Memories:
        collection = self._session.state()
        caller = self._callers.current(collection.connection.endpoint)
        return Memories(collection, Client(collection.connection, caller))

    def _warn_of_no_index(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "This FoundryStore has no index, so it ignores a search's query and embeds nothing. "
                "Give it index= to search by meaning."
            )


def _ttl_seconds(ttl: TTLConfig) -> int:
    if not isinstance(ttl, dict) or not set(ttl) <= set(_TTL_SETTINGS):
        raise ConfigurationError(f"ttl must be a dict with any of {', '.join(_TTL_SETTINGS)}.")
    minutes = ttl.get("default_ttl")
    if minutes is None:
        return NEVER_EXPIRES
    if type(minutes) not in (int, float) or not 0 < minutes * 60 < 2**31 - 1:
        raise ConfigurationError("default_ttl must be a number of minutes above 0 and under 68 years.")
    return math.ceil(round(minutes * 60, 6)) or 1


def _span_name(ops: list[Op]) -> str:
    if len(ops) != 1:
        return "store.batch"
    (op,) = ops
    if isinstance(op, PutOp) and op.value is None:
        return "store.delete"
    return f"store.{_METHODS.get(type(op).__name__, 'batch')}"
