"""These pytest fixtures give each test an empty emulator.

Every suite in the environment loads this module. So it imports nothing heavy, and uses only what old
versions of pytest and pluggy have too.
"""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .emulator import Emulator
    from .server.app import Server

pytest_plugins = ["foundry_emulator.agent.fixture"]

JOURNAL_TAIL = 20
_EMULATORS: dict[pytest.Item, Emulator] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("foundry", "Foundry State Store emulator")
    group.addoption("--foundry-profile", default="hosted", help="a built-in profile or a profile file")
    group.addoption("--foundry-seed", type=int, default=0, help="seed for ids, ties and random faults")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "foundry(profile=..., seed=...): settings for this test's emulator")


@pytest.fixture
def foundry_emulator(request: pytest.FixtureRequest) -> Iterator[Emulator]:
    """Give an empty emulator, in memory and on a manual clock."""
    from . import Clock, Emulator, EmulatorError

    settings = {name: request.config.getoption(f"foundry_{name}") for name in ("profile", "seed")}
    for marker in reversed(list(request.node.iter_markers("foundry"))):
        if marker.args:
            pytest.fail("The foundry marker takes keywords only: profile=..., seed=...", pytrace=False)
        settings.update(marker.kwargs)
    try:
        emulator = Emulator(**{"clock": Clock.manual(), **settings})
    except EmulatorError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with emulator:
        _EMULATORS[request.node] = emulator
        yield emulator
        del _EMULATORS[request.node]


@pytest.fixture
def foundry_server(foundry_emulator: Emulator) -> Iterator[Server]:
    """Serve `foundry_emulator` over HTTPS on loopback, for subprocesses and other clients."""
    with foundry_emulator.serve() as server:
        yield server


@pytest.hookimpl(trylast=True)  # It runs after the test, and only if that has passed.
def pytest_runtest_call(item: pytest.Item) -> None:
    if emulator := _EMULATORS.get(item):
        idle = [rule for rule in emulator.rules if rule.fault.required and not rule.fired]
        if idle:
            pytest.fail(f"Armed but never fired: {', '.join(map(repr, idle))}", pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and (emulator := _EMULATORS.get(item)):
        profile = shlex.quote(item.config.getoption("foundry_profile"))
        replay = f"--foundry-seed={emulator.seed} --foundry-profile={profile}"
        tail = map(str, list(emulator.journal)[-JOURNAL_TAIL:])
        report.sections.append(("foundry emulator", "\n".join([f"Replay with {replay}", *tail])))
