"""These pytest fixtures put savers and stores on the test's emulator, those of a deployed graph included.

Every suite in the environment loads this module. So it imports nothing heavy, and uses only what old
versions of pytest and pluggy have too.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from foundry_emulator import Emulator

    from .saver import FoundryCheckpointSaver
    from .store.store import FoundryStore


@pytest.fixture
def foundry_saver(foundry_emulator: Emulator) -> Iterator[FoundryCheckpointSaver]:
    """Give a saver on `foundry_emulator`, for sync and async tests."""
    from .saver import FoundryCheckpointSaver

    with FoundryCheckpointSaver(**_reaching(foundry_emulator)) as saver:
        yield saver


@pytest.fixture
def foundry_store(foundry_emulator: Emulator) -> Iterator[FoundryStore]:
    """Give a store of long-term memories on `foundry_emulator`, for sync and async tests."""
    from .store.store import FoundryStore

    with FoundryStore(**_reaching(foundry_emulator)) as store:
        yield store


@pytest.fixture(autouse=True)
def _foundry_emulator_first(request: pytest.FixtureRequest) -> None:
    """Start a test's emulator before its other fixtures, which may already use a saver."""
    if "foundry_emulator" in request.fixturenames:
        request.getfixturevalue("foundry_emulator")


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    """Redirect for as long as `foundry_emulator` lasts. That fixture itself knows nothing of savers."""
    outcome = yield
    if request.fixturename == "foundry_emulator" and outcome.excinfo is None:
        from foundry_emulator import Emulator

        if isinstance(emulator := outcome.get_result(), Emulator):  # A suite may use the name for its own.
            request.addfinalizer(_redirect(emulator).close)


def _redirect(emulator: Emulator) -> ExitStack:
    from .client.redirection import Redirection

    def disarm() -> None:
        """Closing waits for requests, so none may stay held."""
        for rule in emulator.rules:
            rule.disarm()

    stack = ExitStack()
    stack.callback(stack.enter_context(Redirection(emulator.transport())).close)
    stack.callback(disarm)
    return stack


def _reaching(emulator: Emulator) -> dict[str, Any]:
    return {"endpoint": emulator.endpoint, "transport": emulator.transport()}
