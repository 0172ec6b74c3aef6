"""A pytest fixture for a saver on the emulator. Every suite loads this module: keep its imports light."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from foundry_emulator import Emulator

    from .saver import FoundryCheckpointSaver


@pytest.fixture
def foundry_saver(foundry_emulator: Emulator) -> Iterator[FoundryCheckpointSaver]:
    """A saver on `foundry_emulator`, for sync and async tests."""
    from .saver import FoundryCheckpointSaver

    # Named in full, so that a shell set up for hosted Foundry does not bring in a real credential.
    credential, endpoint = foundry_emulator.credential, foundry_emulator.endpoint
    with FoundryCheckpointSaver(credential, endpoint, transport=foundry_emulator.transport()) as saver:
        yield saver
