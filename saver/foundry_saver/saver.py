"""LangGraph's saver interface. Each operation is written once, in operations.py, for sync and async."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from . import configs, operations
from .client.api import Client
from .client.caller import Callers
from .client.concurrency import Work
from .client.endpoint import Credential, Endpoint, StorageEndpoint, Transport
from .client.session import Session, SessionOwner
from .client.tracing import traced
from .errors import ConfigurationError
from .format import langgraph
from .format.names import DEFAULT_PREFIX
from .format.tuning import DEFAULT_TUNING
from .threads import NEVER_EXPIRES, Registry, Settings, Threads

P = ParamSpec("P")
T = TypeVar("T")

langgraph.copy_queued_values()
langgraph.on_start(configs.check_start)


class FoundryCheckpointSaver(BaseCheckpointSaver[Any], SessionOwner):
    """Keeps LangGraph checkpoints in Foundry State Store, one store for each thread.

    A read gives the complete state or raises a `SaverError`. One saver serves sync and async graphs,
    on any thread or event loop. Closing it is optional.

    Args:
        credential: Defaults to azure-identity's `DefaultAzureCredential`. Yours is not closed.
        endpoint: A project's address. Defaults to `FOUNDRY_PROJECT_ENDPOINT` in a hosted agent, and
            elsewhere to an embedded emulator under `AGENTSERVER_STATE_ROOT` or `~/.agentserver`.
        store_name_prefix: A thread's store is named `{prefix}/{thread_id}`.
        user_isolation: Whether each user sees only their own checkpoints. Fixed for a store.
        item_ttl_seconds: How long an unused thread lasts, or -1 for ever. Applies to new threads.
            By default it is 30 days, and for ever in the embedded database.
        api_version: The version of State Store's API.
        serde: Serializes every value.
        transport: An async azure-core transport, such as an emulator's. The saver uses it on an
            event loop of its own, and closes it.
        keep_last: Prune a thread, in the background, to this many checkpoints in each namespace and
            whatever they, a paused task or a host's pin still need. By default all are kept.
        compress: Whether to compress what is stored. langchain-azure-ai's saver cannot read it then.
        require_user: Whether to refuse a call that names no user, by `acting_as` or a host's request.
            By default it is refused in a hosted agent, and once this saver has served a named user.
    """

    _tuning = DEFAULT_TUNING

    def __init__(
        self,
        credential: Credential | None = None,
        endpoint: str | StorageEndpoint | None = None,
        *,
        store_name_prefix: str = DEFAULT_PREFIX,
        user_isolation: bool = True,
        item_ttl_seconds: int | None = None,
        api_version: str = "v1",
        serde: SerializerProtocol | None = None,
        transport: Transport | None = None,
        keep_last: int | None = None,
        compress: bool = False,
        require_user: bool | None = None,
    ) -> None:
        super().__init__(serde=serde)
        if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
            raise ConfigurationError("keep_last must be a whole number from 1 up, or None to keep all.")
        self._keep_last = keep_last
        self._callers = Callers(require_user=require_user, user_isolation=user_isolation)
        settings = Settings(
            store_name_prefix.rstrip("/"),
            user_isolation,
            NEVER_EXPIRES if item_ttl_seconds is None else item_ttl_seconds,
            compress,
            self._tuning,
            has_default_ttl=item_ttl_seconds is None,
        )
        # LangGraph makes shallow copies of a saver, so all that they share is in this one object.
        self._session: Session[Registry] = Session(
            Endpoint.choose(credential, endpoint, api_version, transport),
            partial(Registry, settings=settings),
        )

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the checkpoint that `config` names, or else its thread's latest, or None if there is none.

        Raises:
            DamagedThreadError: Part of it is gone. In a run, this goes for all that the run needs.
            ConfigurationError: In a run, the latest is over ten seconds ahead of this machine's clock.
        """
        with _traced("get_tuple", config):
            return self._session.run(operations.get(self._threads(config, reads=True), config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Do what `get_tuple` does, without blocking the event loop."""
        with _traced("get_tuple", config):
            return await self._session.arun(operations.get(self._threads(config, reads=True), config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield checkpoints, newest first. Their values are fetched as the iteration goes on.

        Args:
            config: Names a thread, and perhaps a namespace and a checkpoint. None means every thread.
            filter: Values that a checkpoint's metadata must have.
            before: Names a checkpoint. Only those with lower IDs are listed.
            limit: The most checkpoints to yield.

        Raises:
            DamagedThreadError: Part of a checkpoint is gone, or a copy or a deletion is unfinished.
        """
        next_batch = operations.history(self._threads(config, reads=True), config, filter, before, limit)

        def checkpoints() -> Iterator[CheckpointTuple]:
            while True:
                with _traced("list", config):
                    batch = self._session.run(next_batch())
                if not batch:
                    return
                yield from batch

        return checkpoints()

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Do what `list` does, without blocking the event loop."""
        next_batch = operations.history(self._threads(config, reads=True), config, filter, before, limit)

        async def checkpoints() -> AsyncIterator[CheckpointTuple]:
            while True:
                with _traced("list", config):
                    batch = await self._session.arun(next_batch())
                if not batch:
                    return
                for checkpoint in batch:
                    yield checkpoint

        return checkpoints()

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint as the child of the one that `config` names, and return its own config.

        It replaces any checkpoint with the same ID. `new_versions` is not used, as every value is stored.

        Raises:
            StateTooLargeError: It serializes to more than 128 MiB.
            DamagedThreadError: Its parent is gone, so that it would hide a gap in the thread.
        """
        with _traced("put", config):
            return self._session.run(operations.put(self._threads(config), config, checkpoint, metadata))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Do what `put` does, without blocking the event loop."""
        with _traced("put", config):
            return await self._session.arun(
                operations.put(self._threads(config), config, checkpoint, metadata)
            )

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Store a task's writes on the checkpoint that `config` names. Readers see all of them or none.

        A task's first results are kept. An error, an interrupt or an answer replaces the one before it.

        Raises:
            StateTooLargeError: A value serializes to more than 128 MiB.
            DamagedThreadError: The writes answer a pause whose checkpoint is gone.
        """
        with _traced("put_writes", config):
            self._session.run(
                operations.put_writes(self._threads(config), config, writes, task_id, task_path)
            )

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Do what `put_writes` does, without blocking the event loop."""
        with _traced("put_writes", config):
            await self._session.arun(
                operations.put_writes(self._threads(config), config, writes, task_id, task_path)
            )

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return each channel's nearest stored value and the writes since, at the checkpoint in `config`.

        Raises:
            DamagedThreadError: Part of a history has expired or was deleted.
        """
        with _traced("get_delta_channel_history", config):
            return self._session.run(operations.delta_history(self._threads(config), config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Do what `get_delta_channel_history` does, without blocking the event loop."""
        with _traced("get_delta_channel_history", config):
            return await self._session.arun(operations.delta_history(self._threads(config), config, channels))

    def delete_thread(self, thread_id: str) -> None:
        """Delete all that the current user has in a thread.

        If this is interrupted, reads of the thread raise until it is run again.
        """
        with traced("delete_thread", thread_id=thread_id):
            self._run(operations.delete_thread, thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        """Do what `delete_thread` does, without blocking the event loop."""
        with traced("delete_thread", thread_id=thread_id):
            await self._arun(operations.delete_thread, thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Delete the history of these threads.

        Args:
            thread_ids: The threads to prune.
            strategy: "keep_latest" keeps each namespace's latest checkpoint, a host's pin, and all that a run
                from those needs. "delete" and "delete_all" delete the threads.

        Raises:
            DamagedThreadError: A checkpoint that would stay cannot be read. Its thread is left as it was.
        """
        with traced("prune"):
            self._run(operations.prune, thread_ids, strategy)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Do what `prune` does, without blocking the event loop."""
        with traced("prune"):
            await self._arun(operations.prune, thread_ids, strategy)

    def renew(self, thread_ids: Sequence[str]) -> Sequence[str]:
        """Keep threads alive for another `item_ttl_seconds`, as while they wait for a person's answer.

        Returns:
            The ids of those that were renewed. A thread that has already expired is left out.
        """
        with traced("renew"):
            return self._run(operations.renew, thread_ids)

    async def arenew(self, thread_ids: Sequence[str]) -> Sequence[str]:
        """Do what `renew` does, without blocking the event loop."""
        with traced("renew"):
            return await self._arun(operations.renew, thread_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with its checkpoint IDs, into one that is new or holds only what the source does.

        If this is interrupted, reads of the target raise until it is run again.

        Raises:
            ConfigurationError: The target holds something that the source does not. Nothing was stored.
            DamagedThreadError: The source is gone, and the target holds only part of it.
        """
        with traced("copy_thread", thread_id=source_thread_id):
            self._run(operations.copy_thread, source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Do what `copy_thread` does, without blocking the event loop."""
        with traced("copy_thread", thread_id=source_thread_id):
            await self._arun(operations.copy_thread, source_thread_id, target_thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete, in every thread, the checkpoints and writes whose `run_id` is one of these.

        A later run's checkpoints keep their whole state, with what they took over from these.
        """
        with traced("delete_for_runs"):
            self._run(operations.delete_for_runs, run_ids)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Do what `delete_for_runs` does, without blocking the event loop."""
        with traced("delete_for_runs"):
            await self._arun(operations.delete_for_runs, run_ids)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Return the version that follows `current`, in the same form. LangGraph calls this."""
        if not isinstance(current, str):
            return (current or 0) + 1
        # This thread came from another saver, whose versions are padded numbers with a suffix.
        number, dot, suffix = current.partition(".")
        return f"{int(number) + 1:0{len(number)}}{dot}{suffix}"

    def _threads(self, config: RunnableConfig | None = None, *, reads: bool = False) -> Threads:
        registry = self._session.state()
        caller = configs.bind(self._callers, registry.connection.endpoint, config, reads=reads)
        return Threads(registry, self.serde, Client(registry.connection, caller), keep_last=self._keep_last)

    def _run(
        self, operation: Callable[Concatenate[Threads, P], Work[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return self._session.run(operation(self._threads(), *args, **kwargs))

    async def _arun(
        self, operation: Callable[Concatenate[Threads, P], Work[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._session.arun(operation(self._threads(), *args, **kwargs))


def _traced(name: str, config: RunnableConfig | None) -> AbstractContextManager[None]:
    return traced(name, thread_id=configs.fields_of(config).get("thread_id"))
