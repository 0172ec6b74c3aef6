import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver

BASE = ("put", "put_writes", "get_tuple", "list", "delete_thread")


@pytest.mark.parametrize("profile", ["hosted", "hostile"])
@pytest.mark.parametrize("user_isolation", [True, False])
async def test_all_81_conformance_tests_pass(profile, user_isolation):
    @checkpointer_test(name="foundry")
    async def registered():
        async with (
            Emulator(profile=profile) as emulator,
            FoundryCheckpointSaver(transport=emulator.transport(), user_isolation=user_isolation) as saver,
        ):
            yield saver

    results = (await validate(registered)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert sum(results[name].tests_passed for name in BASE) == 58
    assert sum(result.tests_passed for result in results.values()) == 81
