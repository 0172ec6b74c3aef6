"""These pytest fixtures give each test an emulator of its own, and lead the code under test to it.

Every suite in the environment loads this module. So it imports nothing heavy, and uses only what old
versions of pytest and pluggy have too.
"""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..emulator import Emulator
    from ..server.app import Server
    from ..service.wire import Request

pytest_plugins = ["foundry_emulator.hosting.fixture"]

JOURNAL_TAIL = 20
_EMULATOR = pytest.StashKey["Emulator"]()
# For each fixture of wider scope that is alive, in the order of their set-up, these are the writes it made.
_RECORDINGS = pytest.StashKey["dict[pytest.FixtureDef[Any], list[Request]]"]()


class _Hooks:
    @pytest.hookspec
    def pytest_foundry_redirect(self, emulator: Emulator) -> AbstractContextManager[None] | None:
        """Return a context in which a package's clients talk to this emulator. The saver's plugin has one."""


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    """Declare the hook by which another package leads its clients to the emulator."""
    pluginmanager.add_hookspecs(_Hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add --foundry-profile and --foundry-seed."""
    group = parser.getgroup("foundry", "Foundry State Store emulator")
    group.addoption("--foundry-profile", default="hosted", help="a built-in profile or a profile file")
    group.addoption("--foundry-seed", type=int, default=0, help="seed for ids, ties and random faults")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker `foundry`."""
    marker = "foundry(profile=..., seed=..., latency=...): settings for this test's emulator"
    config.addinivalue_line("markers", marker)
    config.stash[_RECORDINGS] = {}


@pytest.fixture
def foundry_emulator(request: pytest.FixtureRequest) -> Iterator[Emulator]:
    """Give a new emulator, in memory and on a manual clock. It holds only what the test's fixtures stored."""
    from .. import Clock, Emulator, EmulatorError
    from ..faults.spec import latency_fault
    from .recording import replay

    settings = {"clock": Clock.manual(), **_settings_of(request.node)}
    latency = settings.pop("latency", None)
    with ExitStack() as resources:
        try:
            emulator = resources.enter_context(Emulator(**settings))
            replay(_stored_for(request), emulator)
            if latency is not None:
                emulator.fault(**latency_fault(latency).as_written())
        except EmulatorError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        resources.enter_context(_redirecting_to(emulator, request.config))
        request.node.stash[_EMULATOR] = emulator
        yield emulator
        del request.node.stash[_EMULATOR]


@pytest.fixture
def foundry_server(foundry_emulator: Emulator) -> Iterator[Server]:
    """Serve `foundry_emulator` over HTTPS on loopback, for subprocesses and other clients."""
    with foundry_emulator.serve() as server:
        yield server


@pytest.fixture(autouse=True)
def _foundry_emulator_first(request: pytest.FixtureRequest) -> None:
    """Start a test's emulator before its other fixtures, which may already use a saver."""
    if "foundry_emulator" in request.fixturenames or _stored_for(request):
        request.getfixturevalue("foundry_emulator")


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, None]:
    """Run a fixture of wider scope on an emulator too, or it would write to the developer's own database."""
    if request.scope == "function" or not _is_used_with_emulator(request):
        yield
        return
    from .recording import RecordingEmulator

    emulator = RecordingEmulator(_stored_for(request))
    recordings = request.config.stash[_RECORDINGS]
    teardown = ExitStack()
    teardown.enter_context(emulator)
    teardown.callback(recordings.pop, fixturedef, None)
    # Finalizers run last to first, so the two here surround the fixture's own teardown.
    request.addfinalizer(teardown.close)
    with _redirecting_to(emulator, request.config):
        yield
    request.addfinalizer(lambda: teardown.enter_context(_redirecting_to(emulator, request.config)))
    recordings[fixturedef] = emulator.recording()


@pytest.hookimpl(trylast=True)  # It runs after the test, and only if that has passed.
def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail a test whose fault never happened, since it has not tested what it claims to."""
    if _EMULATOR not in item.stash:
        return
    idle = [rule for rule in item.stash[_EMULATOR].rules if rule.fault.required and not rule.fired]
    if idle:
        pytest.fail(f"Armed but never fired: {', '.join(map(repr, idle))}", pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Add the seed and the last requests to the report of a failure."""
    outcome = yield
    report = outcome.get_result()
    if report.failed and _EMULATOR in item.stash:
        emulator = item.stash[_EMULATOR]
        replay = f"Replay with --foundry-seed={emulator.seed}"
        profile = _settings_of(item)["profile"]
        if isinstance(profile, str):  # A marker may hold a `Profile`, which has no name.
            replay += f" --foundry-profile={shlex.quote(profile)}"
        lines = [replay]
        lines += [str(entry) for entry in list(emulator.journal)[-JOURNAL_TAIL:]]
        report.sections.append(("foundry emulator", "\n".join(lines)))


def _settings_of(test: pytest.Item) -> dict[str, Any]:
    """Return the command line's settings, overridden by the markers, of which the nearest wins."""
    settings = {name: test.config.getoption(f"foundry_{name}") for name in ("profile", "seed")}
    for marker in reversed(list(test.iter_markers("foundry"))):
        if marker.args:
            pytest.fail("The foundry marker takes keywords only: profile, seed and latency.", pytrace=False)
        settings.update(marker.kwargs)
    return settings


@contextmanager
def _redirecting_to(emulator: Emulator, config: pytest.Config) -> Iterator[None]:
    from .sdk import redirect_sdk

    with redirect_sdk(emulator), ExitStack() as redirections:
        for redirection in config.hook.pytest_foundry_redirect(emulator=emulator):
            redirections.enter_context(redirection)
        try:
            yield
        finally:
            for rule in emulator.rules:
                rule.disarm()  # Closing a saver waits for its requests, so none may stay held.


def _is_used_with_emulator(request: pytest.FixtureRequest) -> bool:
    """Tell whether any test uses both `foundry_emulator` and the fixture that is being set up."""
    for test in request.session.items:
        names = getattr(test, "fixturenames", ())
        if request.fixturename in names and "foundry_emulator" in names and request.node in test.listchain():
            return True
    return False


def _stored_for(request: pytest.FixtureRequest) -> list[Request]:
    """Return the writes that the current test's fixtures of wider scope have made."""
    writes = []
    for fixturedef, recording in request.config.stash[_RECORDINGS].items():
        # Two conftest files may each have a fixture of this name, and no public attribute tells them apart.
        if recording and fixturedef in request._arg2fixturedefs.get(fixturedef.argname, ()):
            writes += recording
    return writes
