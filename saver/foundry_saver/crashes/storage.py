"""A simulated process reaches storage only through this saver and these transports."""

import asyncio
from collections.abc import Sequence
from typing import Any

from azure.core.pipeline.transport import AsyncHttpTransport
from azure.core.rest import HttpRequest
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple

from ..client.endpoint import Transport
from ..saver import FoundryCheckpointSaver
from .process import Process, Refused


class SaverTransport(AsyncHttpTransport[Any, Any]):
    """This is the transport of a process's saver. It cuts off background work when the process dies."""

    def __init__(self, process: Process, transport: Transport) -> None:
        self._process = process
        self._transport = transport

    async def send(self, request: HttpRequest, **options: Any) -> Any:
        if self._process.is_dead and request.method != "GET":
            raise asyncio.CancelledError
        return await self._transport.send(request)

    async def sleep(self, duration: float) -> None:
        await self._transport.sleep(duration)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass


class StoreTransport(SaverTransport):
    """This is the transport of a process's `FoundryStore`s. Each item that it changes is a write."""

    async def send(self, request: HttpRequest, **options: Any) -> Any:
        if request.method == "GET":
            return await self._transport.send(request)
        if "/items" not in request.url or not self._process.turn:
            self._process.require_alive()
            return await self._transport.send(request)
        with self._process.storing(self._process.memory()):
            response = await self._transport.send(request)
            if response.status_code >= 300:
                raise Refused
        return response


class MortalSaver(FoundryCheckpointSaver):
    """This saver passes each of LangGraph's writes by its process, which may die at it."""

    def __init__(self, process: Process, endpoint: str, transport: Transport, **settings: Any) -> None:
        super().__init__(None, endpoint, transport=SaverTransport(process, transport), **settings)
        self._process = process

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._read(super().get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._read(await super().aget_tuple(config))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._process.order.wait(self._process.before_checkpoint(config, metadata))
        write = self._process.checkpoint(config, checkpoint["id"], metadata)
        with self._process.hiding_death(write), self._process.storing(write):
            return super().put(config, checkpoint, metadata, new_versions)
        return config  # The process is dead, and LangGraph does not look at this.

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await self._process.order.until(self._process.before_checkpoint(config, metadata))
        write = self._process.checkpoint(config, checkpoint["id"], metadata)
        with self._process.hiding_death(write), self._process.storing(write):
            return await super().aput(config, checkpoint, metadata, new_versions)
        return config  # The process is dead, and LangGraph does not look at this.

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._process.order.wait(self._process.before_result(config, task_id))
        with self._process.storing(self._process.result(config, writes, task_id, task_path)):
            super().put_writes(config, writes, task_id, task_path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._process.order.until(self._process.before_result(config, task_id))
        with self._process.storing(self._process.result(config, writes, task_id, task_path)):
            await super().aput_writes(config, writes, task_id, task_path)

    def _read(self, found: CheckpointTuple | None) -> CheckpointTuple | None:
        if found:
            self._process.has_read(found.checkpoint["id"], found.metadata)
        return found
