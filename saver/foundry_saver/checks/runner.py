"""Scenarios run on a new emulator each, or on a State Store at an endpoint."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Literal, NamedTuple

from foundry_emulator import Clock, Emulator

from ..errors import ConfigurationError, SaverError
from ..saver import FoundryCheckpointSaver
from .harness import AnySaver, Harness, thread_id
from .scenarios import SCENARIOS
from .series import Series
from .verdicts import Failed, Inconclusive, Skipped

Status = Literal["failed", "inconclusive", "skipped", "passed"]  # The worst comes first.

SCENARIO_TIMEOUT_SECONDS = 300


class Outcome(NamedTuple):
    name: str
    status: Status
    detail: str
    notes: list[str]


async def on_emulator(
    name: str, profile: str, saver_type: Callable[..., AnySaver] = FoundryCheckpointSaver
) -> Outcome:
    """Run one scenario on a new emulator with this profile."""
    async with Emulator(profile=profile, clock=Clock.manual()) as emulator:
        connection = {
            "credential": emulator.credential,
            "endpoint": emulator.endpoint,
            "transport": emulator.transport(),
        }
        return await _run(name, Harness(saver_type, connection, "check", emulator))


async def on_store(
    names: Iterable[str], connection: dict[str, Any], saver_type: Callable[..., AnySaver]
) -> AsyncIterator[Outcome]:
    """Run scenarios in turn. Raise a `SaverError` if the store cannot be used at all, or be cleaned up."""
    prefix = f"foundry-saver-check-{secrets.token_hex(6)}"
    # A read comes first, so that a store which is out of reach leaves nothing to clean up.
    async with FoundryCheckpointSaver(**connection, store_name_prefix=prefix) as own:
        await own.aget_tuple({"configurable": {"thread_id": "none"}})
    async with Harness(saver_type, connection, prefix) as harness:
        await _store_one_checkpoint(harness)
    for number, name in enumerate(names):
        yield await _run(name, Harness(saver_type, connection, f"{prefix}-{number}"))


async def _store_one_checkpoint(harness: Harness) -> None:
    """If this much fails, a failed scenario would say nothing about the saver's rules."""
    thread = harness.thread()
    try:
        await Series(saver := harness.saver(), thread).put(0)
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
    status: Status = "passed"
    detail = ""
    async with harness:
        try:
            async with asyncio.timeout(SCENARIO_TIMEOUT_SECONDS) as limit:
                await SCENARIOS[name](harness)
        except Skipped as reason:
            status, detail = "skipped", str(reason)
        except Inconclusive as reason:
            status, detail = "inconclusive", str(reason)
        except Failed as failure:
            status, detail = "failed", str(failure)
        except Exception as error:
            too_slow = f"did not finish in {SCENARIO_TIMEOUT_SECONDS} seconds"
            status, detail = "failed", too_slow if limit.expired() else _describe(error)
    return Outcome(name, status, detail, harness.notes)


def _describe(error: Exception) -> str:
    if isinstance(error, NotImplementedError):
        return f"the saver does not implement something that this needs {error}".strip()
    return f"{type(error).__name__}: {error}".removesuffix(": ")
