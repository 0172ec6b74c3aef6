"""Scenarios run on a new emulator each, or on a State Store at an endpoint."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

from foundry_emulator import Clock, Emulator, Report, redirect_sdk

from ...errors import ConfigurationError, SaverError
from ...saver import FoundryCheckpointSaver
from ...threads import Thread
from .harness import SHORT_TTL_SECONDS, Harness, thread_id
from .remote import ControlApi, RemoteEmulator
from .savers import SaverType, takes_transport
from .scenarios import SCENARIOS
from .series import Series
from .verdicts import Failed, Inconclusive, Skipped

Status = Literal["failed", "inconclusive", "skipped", "passed"]  # The worst comes first.

SCENARIO_TIMEOUT_SECONDS = 300


class Outcome(NamedTuple):
    """How one scenario ended."""

    name: str
    status: Status
    detail: str
    notes: list[str]
    profile: str = ""  # Empty at an endpoint.


def connection_to(emulator: Emulator) -> dict[str, Any]:
    """Return the arguments with which a saver reaches an emulator in this process."""
    transport = emulator.transport()
    return {"credential": emulator.credential, "endpoint": emulator.endpoint, "transport": transport}


async def on_emulator(
    name: str, profile: str, saver_type: SaverType = FoundryCheckpointSaver, seed: int = 0
) -> Outcome:
    """Run one scenario on a new emulator with this profile."""
    async with Emulator(profile=profile, seed=seed, clock=Clock.manual()) as emulator:
        with nullcontext() if takes_transport(saver_type) else redirect_sdk(emulator):
            outcome = await _run(name, Harness(saver_type, connection_to(emulator), "check", emulator))
    return outcome._replace(profile=profile)


async def on_store(
    names: Iterable[str], connection: dict[str, Any], saver_type: SaverType, report: Report
) -> AsyncIterator[Outcome]:
    """Run scenarios in turn. Raise a `SaverError` if the store cannot be used at all, or be cleaned up."""
    run_prefix = f"foundry-saver-check-{secrets.token_hex(6)}"
    # A read comes first, so that a store which is out of reach leaves nothing to clean up.
    async with FoundryCheckpointSaver(**connection, store_name_prefix=run_prefix) as own:
        await own.aget_tuple({"configurable": {"thread_id": "none"}})
    await measure_latency(connection, run_prefix, report)
    async with Harness(saver_type, connection, run_prefix) as harness:
        await _store_one_checkpoint(harness)

    controls = ControlApi.connect(report.control_url) if report.control_url else None
    for number, name in enumerate(names):
        prefix = f"{run_prefix}-{number}"
        emulator = RemoteEmulator(controls, prefix) if controls else None
        yield await _run(name, Harness(saver_type, connection, prefix, emulator))


async def measure_latency(connection: dict[str, Any], prefix: str, report: Report) -> None:
    """Time single requests to the store, with no saver in between."""

    async def measure(thread: Thread) -> None:
        client = thread.client
        store = thread.store_name
        await client.create_store({"name": store, "item_ttl_seconds": SHORT_TTL_SECONDS})
        await report.measure(
            {
                "put_item": lambda: client.put_item(store, "latency", {}, {}),
                "get_item": lambda: client.get_item(store, "latency"),
                "list_keys": lambda: anext(client.list_keys(store, {})),
            }
        )

    async with Harness(FoundryCheckpointSaver, connection, prefix) as harness:
        await harness.directly(harness.thread("-latency"), measure)


async def _store_one_checkpoint(harness: Harness) -> None:
    """If this much fails, a failed scenario would say nothing about the saver's rules."""
    thread = harness.thread()
    try:
        saver = harness.saver()
        await Series(saver, thread).put(0)
        if not await harness.has_store(thread):
            await saver.adelete_thread(thread_id(thread))
            raise ConfigurationError(
                "The saver made no store named {store_name_prefix}/{thread_id} at the endpoint, "
                "so its work could be neither examined nor cleaned up."
            )
    except SaverError:
        raise
    except Exception as error:
        raise SaverError(f"The saver could not store a checkpoint. {_describe(error)}") from error


async def _run(name: str, harness: Harness) -> Outcome:
    async with harness:
        status, detail = await _verdict_of(SCENARIOS[name](harness))
    return Outcome(name, status, detail, harness.notes)


async def _verdict_of(scenario: Awaitable[None]) -> tuple[Status, str]:
    try:
        async with asyncio.timeout(SCENARIO_TIMEOUT_SECONDS) as limit:
            await scenario
    except Skipped as reason:
        return "skipped", str(reason)
    except Inconclusive as reason:
        return "inconclusive", str(reason)
    except Failed as failure:
        return "failed", str(failure)
    except Exception as error:
        if limit.expired():
            return "failed", f"did not finish in {SCENARIO_TIMEOUT_SECONDS} seconds"
        return "failed", _describe(error)
    return "passed", ""


def _describe(error: Exception) -> str:
    if isinstance(error, NotImplementedError):
        return f"the saver does not implement something that this needs {error}".strip()
    return f"{type(error).__name__}: {error}".removesuffix(": ")
