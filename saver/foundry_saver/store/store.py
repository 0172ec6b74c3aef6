"""`FoundryStore` is LangGraph's store interface. `BaseStore` turns each of its methods into a batch."""

import logging
import math
from collections.abc import Iterable
from functools import partial

from langgraph.store.base import BaseStore, IndexConfig, Op, PutOp, Result, TTLConfig

from ..client.api import Client
from ..client.caller import Callers
from ..client.concurrency import gather
from ..client.endpoint import Credential, Endpoint, StorageEndpoint, Transport
from ..client.session import Session, SessionOwner
from ..client.stores import NEVER_EXPIRES
from ..client.tracing import traced
from ..errors import ConfigurationError
from ..format import names
from ..format.names import DEFAULT_PREFIX
from .batches import Batch, labels
from .collection import Collection
from .index import Index
from .memories import Memories
from .reindexing import Reindexing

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
        if not isinstance(store_name_prefix, str) or not (prefix := store_name_prefix.rstrip("/")):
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
        with traced(_span_name(ops := list(ops))):
            (memories, batch), queries = self._prepare(ops), {}
            if index := self._index:
                queries = {text: index.checked(index.embeddings.embed_query(text)) for text in batch.queries}
                batch.puts = index.embed(batch.puts)
            return self._session.run(batch.run(memories, queries, self._newest_first))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Do as `batch` does, without blocking the event loop."""
        with traced(_span_name(ops := list(ops))):
            (memories, batch), queries = self._prepare(ops), {}
            if index := self._index:
                vectors = await gather(map(index.embeddings.aembed_query, batch.queries))
                queries = dict(zip(batch.queries, map(index.checked, vectors), strict=True))
                batch.puts = await index.aembed(batch.puts)
            return await self._session.arun(batch.run(memories, queries, self._newest_first))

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
        with traced("store.reindex"):
            index, job = self._reindexing(namespace_prefix, force)
            for group in self._session.run(job.groups()):
                self._session.run(job.write(index.embed(self._session.run(job.read(group)))))
            return job.written

    async def areindex(self, namespace_prefix: tuple[str, ...] = (), *, force: bool = False) -> int:
        """Do as `reindex` does, without blocking the event loop."""
        with traced("store.reindex"):
            index, job = self._reindexing(namespace_prefix, force)
            for group in await self._session.arun(job.groups()):
                records = await index.aembed(await self._session.arun(job.read(group)))
                await self._session.arun(job.write(records))
            return job.written

    def _memories(self) -> Memories:
        collection = self._session.state()
        caller = self._callers.current(collection.connection.endpoint)
        return Memories(collection, Client(collection.connection, caller))

    def _prepare(self, ops: list[Op]) -> tuple[Memories, Batch]:
        batch = Batch(ops, self._ttl_minutes)
        wants_index = batch.queries or any(record.fields for record in batch.puts)
        if wants_index and not (self._index or self._has_warned):
            self._has_warned = True
            logger.warning(
                "This FoundryStore has no index, so it ignores a search's query and embeds nothing. "
                "Give it index= to search by meaning."
            )
        return self._memories(), batch

    def _reindexing(self, prefix: tuple[str, ...], force: bool) -> tuple[Index, Reindexing]:
        if not self._index:
            raise ConfigurationError("reindex() needs a FoundryStore that was given an index.")
        return self._index, Reindexing(self._memories(), labels(prefix), self._index.dims, force)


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
