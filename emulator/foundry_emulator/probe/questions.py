"""Asks one question for each setting of a profile."""

from ..profile import Profile
from . import state_store
from .answers import Answer
from .responses import ScratchResponse
from .scratch import ScratchStore


async def probe(store: ScratchStore, response: ScratchResponse) -> dict[str, Answer]:
    """Return the answers by setting, in a profile's order."""
    async with store.existing(), response.answers() as of_responses:
        of_store = await state_store.answers(store)
    answers = {**of_store, **of_responses}
    return {setting: answers[setting] for setting in Profile.model_fields}
