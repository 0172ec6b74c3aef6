"""A simulated process reaches storage only through this saver and this transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import HttpRequest
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata

from foundry_emulator import Emulator

from ...saver import FoundryCheckpointSaver
from .turn import Died, WatchedTurn


@dataclass
class Process:
    """Holds the turn that a process is playing. Its saver is copied by LangGraph, and so cannot."""

    turn: WatchedTurn


class MortalSaver(FoundryCheckpointSaver):
    """Drops the writes that a crash loses. LangGraph is not told: to it, they are merely slow."""

    def __init__(self, process: Process, emulator: Emulator, **settings: Any) -> None:
        super().__init__(None, emulator.endpoint, transport=emulator.transport(), **settings)
        self.process = process

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        turn = self.process.turn
        if turn.stores(turn.checkpoint(config, metadata)):
            return super().put(config, checkpoint, metadata, new_versions)
        return config

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        turn = self.process.turn
        if turn.stores(turn.checkpoint(config, metadata)):
            return await super().aput(config, checkpoint, metadata, new_versions)
        return config

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        turn = self.process.turn
        if turn.stores(turn.result(config, writes, task_id, task_path)):
            super().put_writes(config, writes, task_id, task_path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        turn = self.process.turn
        if turn.stores(turn.result(config, writes, task_id, task_path)):
            await super().aput_writes(config, writes, task_id, task_path)


class MortalTransport(AsyncHttpTransport[Any, Any]):
    """Carries the requests of a process's `FoundryStore`s. Each item that one changes is a write."""

    def __init__(self, process: Process, emulator: Emulator) -> None:
        self.was_used = False
        self._process = process
        self._transport = emulator.transport()

    async def send(self, request: HttpRequest, **options: Any) -> Any:
        self.was_used = True
        turn = self._process.turn
        changes_an_item = request.method in ("PUT", "DELETE")  # A POST only reserves a key.
        memory = turn.memory() if changes_an_item else None
        if memory is None:
            return await self._transport.send(request)
        if turn.crash.kills_at(memory, is_stored=False):
            raise Died
        turn.writes[memory.what] = memory
        response = await self._transport.send(request)
        if response.status_code >= 300:  # It was refused, as when a condition fails, so it is no write.
            del turn.writes[memory.what]
        elif turn.crash.kills_at(memory, is_stored=True):
            raise Died
        return response

    async def sleep(self, duration: float) -> None:
        await self._transport.sleep(duration)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass
