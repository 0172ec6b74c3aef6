import pytest

from foundry_emulator.profile import PROFILES
from foundry_saver.checks.runner import on_emulator
from foundry_saver.checks.scenarios import SCENARIOS


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", SCENARIOS)
async def test_scenario_passes(name, profile):
    outcome = await on_emulator(name, profile)
    assert (outcome.status, outcome.detail) == ("passed", "")
