"""pytest fixtures for a fresh emulator. Every suite loads this module, so it imports nothing heavy."""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .emulator import Emulator
    from .server.app import Server

JOURNAL_TAIL = 20
_EMULATOR: pytest.StashKey[Emulator] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("foundry", "Foundry State Store emulator")
    group.addoption("--foundry-profile", default="hosted", help="a built-in profile or a profile file")
    group.addoption("--foundry-seed", type=int, default=0, help="seed for ids, ties and random faults")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "foundry(profile=..., seed=...): settings for this test's emulator")


@pytest.fixture
def foundry_emulator(request: pytest.FixtureRequest) -> Iterator[Emulator]:
    """An empty in-memory State Store on a manual clock."""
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
        request.node.stash[_EMULATOR] = emulator
        yield emulator
        del request.node.stash[_EMULATOR]


@pytest.fixture
def foundry_server(foundry_emulator: Emulator) -> Iterator[Server]:
    """`foundry_emulator`, served over HTTPS on loopback."""
    with foundry_emulator.serve() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    if emulator := item.stash.get(_EMULATOR, None):
        idle = [rule for rule in emulator.rules if rule.fault.required and not rule.fired]
        if idle:
            pytest.fail(f"Armed but never fired: {', '.join(map(repr, idle))}", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (emulator := item.stash.get(_EMULATOR, None)):
        profile = shlex.quote(item.config.getoption("foundry_profile"))
        replay = f"--foundry-seed={emulator.seed} --foundry-profile={profile}"
        tail = map(str, list(emulator.journal)[-JOURNAL_TAIL:])
        report.sections.append(("foundry emulator", "\n".join([f"Replay with {replay}", *tail])))
    return report
