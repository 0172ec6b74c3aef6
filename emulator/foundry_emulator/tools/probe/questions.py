"""Asks one question for each setting of a profile."""

from ...profile import Profile
from . import state_store
from .answers import Answer
from .report import Report
from .responses import ScratchResponse
from .scratch import ScratchStore


async def probe(
    store: ScratchStore, response: ScratchResponse, report: Report, call_id: str | None
) -> dict[str, Answer]:
    """Return the answers by setting, in a profile's order, and put the latencies in the report."""
    async with store.existing(), response.answers() as about_responses:
        await _measure_latency(store, report)
        about_store = await state_store.answers(store, call_id)
    answers = {**about_store, **about_responses}
    return {setting: answers[setting] for setting in Profile.model_fields}


async def _measure_latency(store: ScratchStore, report: Report) -> None:
    await report.measure(
        {
            "put_item": lambda: store.put("latency"),
            "get_item": lambda: store.get("latency"),
            "list_keys": lambda: store.page(1),
        }
    )
    await store.delete("latency")
