"""The plugin as a user's suite meets it."""

import sys
from contextlib import suppress
from importlib import import_module

import pytest

from tests.commands import run

# pytester unloads what a run imports, and compiled modules cannot be loaded twice. So these are loaded first.
for module in (
    "azure.ai.agentserver.core.storage",
    "foundry_emulator.server.app",
    "foundry_emulator.testing.recording",
    "foundry_emulator.testing.sdk",
    "foundry_saver.client.redirection",
    "tests.emulator.client",
):
    with suppress(ModuleNotFoundError):  # One environment has no Azure SDK.
        import_module(module)

needs_sdk = pytest.mark.skipif("azure.ai.agentserver.core" not in sys.modules, reason="needs the Azure SDK")

PRELUDE = """
import asyncio, pytest
from foundry_emulator import Profile
from tests.emulator.client import Client, ok
"""


@pytest.fixture
def suite(pytester):
    def run_suite(source, *options):
        pytester.makeini("[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function")
        pytester.makepyfile(PRELUDE + source)
        return pytester.runpytest("--strict-markers", *options)

    return run_suite


def test_each_test_gets_a_fresh_emulator_sync_or_async_served_or_not(suite):
    suite("""
def test_sync(foundry_emulator):
    assert foundry_emulator.clock.frozen
    ok(asyncio.run(Client.of(foundry_emulator).create_store()))

async def test_async(foundry_emulator):
    ok(await Client.of(foundry_emulator).create_store())

async def test_served(foundry_emulator, foundry_server):
    client = Client.of(foundry_server)
    async with client.transport:
        ok(await client.create_store())
    assert len(foundry_emulator.journal) == 1
""").assert_outcomes(passed=3)


def test_options_pick_profile_and_seed_and_markers_override_them(suite):
    source = """
def test_options(foundry_emulator):
    assert (foundry_emulator.profile, foundry_emulator.seed) == (Profile.load("hostile"), 7)

@pytest.mark.foundry(profile="insertion", seed=1)
class TestMarked:
    @pytest.mark.foundry(seed=2)
    def test_markers_combine(self, foundry_emulator):
        assert (foundry_emulator.profile, foundry_emulator.seed) == (Profile.load("insertion"), 2)
"""
    suite(source, "--foundry-profile=hostile", "--foundry-seed=7").assert_outcomes(passed=2)


def test_a_marker_gives_hosted_latency_which_need_not_fire(suite):
    suite("""
pytestmark = pytest.mark.foundry(latency="hosted")

async def test_slow(foundry_emulator):
    start = foundry_emulator.clock.now()
    await Client.of(foundry_emulator).list()
    assert 0.075 <= foundry_emulator.clock.now() - start <= 0.1

def test_idle(foundry_emulator):
    pass
""").assert_outcomes(passed=2)


@needs_sdk
def test_a_test_gets_nothing_from_another_modules_fixture_of_the_same_name(suite, pytester):
    source = """
import asyncio, pytest
from azure.ai.agentserver.core.storage import FoundryStateStore
from tests.emulator.client import Client, ok

@pytest.fixture(scope="session")
def stored():
    asyncio.run(FoundryStateStore.get_or_create(__name__))

async def test_own(stored, foundry_emulator):
    stores = ok(await Client.of(foundry_emulator).send("GET"))["data"]
    assert [store["name"] for store in stores] == [__name__]
"""
    pytester.makepyfile(test_a=source, test_b=source)
    suite("").assert_outcomes(passed=2)


@needs_sdk
def test_what_a_wider_fixture_stored_must_fit_the_tests_profile(suite):
    result = suite("""
from azure.ai.agentserver.core.storage import FoundryStateStore

@pytest.fixture(scope="module")
def stored():
    asyncio.run(FoundryStateStore.get_or_create("n" * 200))

def test_hosted(stored, foundry_emulator): pass

@pytest.mark.foundry(profile=Profile(long_store_names=True))
def test_lenient(stored, foundry_emulator): pass
""")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["This profile refuses what a fixture stored: *128*"])


def test_the_sdk_is_optional(suite, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.ai.agentserver.core", None)
    suite("def test_it(foundry_emulator): pass").assert_outcomes(passed=1)


def test_a_failure_prints_the_seed_and_the_journals_tail(suite):
    source = """
@pytest.mark.foundry(profile="insertion")
async def test_fails(foundry_emulator):
    for number in range(30):
        await Client.of(foundry_emulator).get(f"k{number}")
    assert False
"""
    result = suite(source, "--foundry-seed=41")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["Replay with --foundry-seed=41 --foundry-profile=insertion", "* get_item 's' 'k10' -> 404"],
        consecutive=True,
    )
    result.stdout.fnmatch_lines(["* 'k29' -> 404"])


def test_a_rule_that_never_fired_fails_the_test(suite):
    result = suite("""
def test_idle(foundry_emulator):
    with foundry_emulator.fault("reset", key="typo"):
        pass

def test_optional(foundry_emulator):
    foundry_emulator.fault("reset", required=False)

def test_skipped(foundry_emulator):
    foundry_emulator.fault("reset")
    pytest.skip()

async def test_fired(foundry_emulator):
    foundry_emulator.fault("status", status=500)
    await Client.of(foundry_emulator).list()
""")
    result.assert_outcomes(failed=1, passed=2, skipped=1)
    result.stdout.fnmatch_lines(["Armed but never fired: *'typo'*"])


def test_wrong_settings_are_explained_without_a_traceback(suite):
    source = """
def test_option(foundry_emulator): pass

@pytest.mark.foundry("hostile", profile="hosted")
def test_marker(foundry_emulator): pass
"""
    result = suite(source, "--foundry-profile=hostil")
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["Profile 'hostil' is neither*", "*keywords only*"])
    result.stdout.no_fnmatch_line("*profile.py*")


def test_loading_the_plugin_imports_nothing_else():
    script = """
import sys, pytest
before = set(sys.modules)
import foundry_emulator.testing.pytest_plugin
print(*sorted(set(sys.modules) - before))
"""
    assert run(sys.executable, "-c", script).stdout.split() == [
        "foundry_emulator",
        "foundry_emulator.testing",
        "foundry_emulator.testing.pytest_plugin",
    ]
