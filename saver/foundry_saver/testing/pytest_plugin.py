"""These pytest fixtures put savers and stores on the test's emulator, those of a deployed graph included.

Every suite in the environment loads this module. So it imports nothing heavy, and uses only what old
versions of pytest and pluggy have too.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from foundry_emulator import Emulator

    from ..saver import FoundryCheckpointSaver
    from ..store.store import FoundryStore


@pytest.fixture
def foundry_saver(foundry_emulator: Emulator) -> Iterator[FoundryCheckpointSaver]:
    """Give a saver on `foundry_emulator`, for sync and async tests."""
    from ..saver import FoundryCheckpointSaver

    with FoundryCheckpointSaver() as saver:
        yield saver


@pytest.fixture
def foundry_store(foundry_emulator: Emulator) -> Iterator[FoundryStore]:
    """Give a store of long-term memories on `foundry_emulator`, for sync and async tests."""
    from ..store.store import FoundryStore

    with FoundryStore() as store:
        yield store


@pytest.hookimpl(optionalhook=True)
def pytest_foundry_redirect(emulator: Emulator) -> AbstractContextManager[None]:
    """Answer the emulator's plugin, which itself knows nothing of savers."""
    return _redirecting_to(emulator)


@contextmanager
def _redirecting_to(emulator: Emulator) -> Iterator[None]:
    from ..client.redirection import Redirection

    with Redirection(emulator.transport()) as redirection, closing(redirection):
        yield
