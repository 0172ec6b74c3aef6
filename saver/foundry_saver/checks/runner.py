"""Running scenarios: on a new emulator each, or on a State Store at an endpoint."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Literal, NamedTuple

from foundry_emulator import Clock, Emulator

from ..errors import ConfigurationError
from ..saver import FoundryCheckpointSaver
from .rig import Rig, Saver, thread_id
from .scenarios import SCENARIOS
from .series import Series
from .verdicts import Failed, Inconclusive, Skipped

Status = Literal["failed", "inconclusive", "skipped", "passed"]  # worst first

SCENARIO_TIMEOUT_SECONDS = 300


class Outcome(NamedTuple):
    name: str
    status: Status
    detail: str
    notes: list[str]


async def on_emulator(
    name: str, profile: str, saver_type: Callable[..., Saver] = FoundryCheckpointSaver
) -> Outcome:
    async with Emulator(profile=profile, clock=Clock.manual()) as emulator:
        connection = {
            "credential": emulator.credential,
            "endpoint": emulator.endpoint,
            "transport": emulator.transport(),
        }
        return await _run(name, Rig(saver_type, connection, "check", emulator))


async def on_store(
    names: Iterable[str], connection: dict[str, Any], saver_type: Callable[..., Saver]
) -> AsyncIterator[Outcome]:
    """Raises a `SaverError` if the store cannot be used at all, or cannot be cleaned up."""
    prefix = f"foundry-saver-check-{secrets.token_hex(6)}"
    async with Rig(FoundryCheckpointSaver, connection, prefix) as rig:
        await Series(rig.saver(), rig.thread()).put(0)
    async with Rig(saver_type, connection, prefix) as rig:
        await (series := Series(rig.saver(), rig.thread())).put(0)
        if not await rig.listed(series.thread):
            await series.saver.adelete_thread(thread_id(series.thread))
            raise ConfigurationError(
                "What this saver stored is not listed at the endpoint. Savers built on the Azure SDK "
                "ignore the endpoint unless FOUNDRY_HOSTING_ENVIRONMENT is set."
            )
    for number, name in enumerate(names):
        yield await _run(name, Rig(saver_type, connection, f"{prefix}-{number}"))


async def _run(name: str, rig: Rig) -> Outcome:
    status: Status = "passed"
    detail = ""
    async with rig:
        try:
            async with asyncio.timeout(SCENARIO_TIMEOUT_SECONDS):
                await SCENARIOS[name](rig)
        except Skipped as reason:
            status, detail = "skipped", str(reason)
        except NotImplementedError as error:
            status, detail = (
                "failed",
                f"the saver does not implement something that this needs {error}".strip(),
            )
        except Inconclusive as reason:
            status, detail = "inconclusive", str(reason)
        except Failed as failure:
            status, detail = "failed", str(failure)
        except Exception as error:
            status, detail = "failed", f"{type(error).__name__}: {error}"
    return Outcome(name, status, detail, rig.notes)
