"""A service that ignores the user whom a call names is found out, and refused."""

import asyncio

import pytest
from typer.testing import CliRunner

from foundry_emulator import Profile
from foundry_saver import ConfigurationError, FoundryCheckpointSaver, FoundryStore, acting_as
from foundry_saver.client import users
from foundry_saver.testing.checks.graphs import chat
from foundry_saver.tools.cli import app

THREAD = {"configurable": {"thread_id": "t"}}
NOTES = ("notes",)
CALLS = {
    "run": (FoundryCheckpointSaver, lambda saver: chat(saver).invoke({"log": [1]}, THREAD)),
    "list": (FoundryCheckpointSaver, lambda saver: list(saver.list(None))),
    "delete_thread": (FoundryCheckpointSaver, lambda saver: saver.delete_thread("t")),
    "get": (FoundryStore, lambda store: store.get(NOTES, "k")),
    "put": (FoundryStore, lambda store: store.put(NOTES, "k", {})),
    "delete": (FoundryStore, lambda store: store.delete(NOTES, "k")),
}
ignoring = pytest.mark.foundry(profile=Profile(user_header="ignored"))


def store_own_data(emulator, **options):
    with FoundryCheckpointSaver(transport=emulator.transport(), **options) as saver:
        chat(saver).invoke({"log": [0]}, THREAD)
    with FoundryStore(transport=emulator.transport(), **options) as store:
        store.put(NOTES, "k", {"of": "the operator"})
    emulator.journal.clear()


def stores_whose_items_were_used(emulator):
    return {entry.store for entry in emulator.journal if entry.operation.endswith(("_item", "_keys"))}


@ignoring
@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_refused_before_it_touches_anyones_items(emulator, call):
    kind, make_call = CALLS[call]
    store_own_data(emulator)
    for _ in range(2):  # The second finds the marker there.
        with kind(transport=emulator.transport()) as own, acting_as(user_id="ada"):
            with pytest.raises(ConfigurationError, match="ignores the user id"):
                make_call(own)
            assert stores_whose_items_were_used(emulator) == {users.STORE}


@ignoring
def test_erasing_a_user_does_not_erase_the_operator(emulator, served):
    store_own_data(emulator)
    done = CliRunner().invoke(app, ["delete", "--all", "--user", "ada", "--yes", "--endpoint", served])
    assert done.exit_code != 0
    assert "ignores the user id" in " ".join(done.output.split())
    assert stores_whose_items_were_used(emulator) == {users.STORE}


@ignoring
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("isolated", "caller"), [(False, {"user_id": "ada"}), (True, {"call_id": "call"})])
def test_nothing_is_checked_where_no_name_is_relied_on(emulator, call, isolated, caller):
    kind, make_call = CALLS[call]
    store_own_data(emulator, user_isolation=isolated)
    with kind(transport=emulator.transport(), user_isolation=isolated) as own, acting_as(**caller):
        make_call(own)
    assert users.STORE not in {entry.store for entry in emulator.journal}


async def test_a_connection_checks_once_and_later_ones_only_read(emulator, new_store):
    async def get_as(store, user):
        with acting_as(user_id=user):
            await store.aget(NOTES, "k")

    await get_as(new_store(), "ada")
    emulator.journal.clear()
    store = new_store()
    await asyncio.gather(*(get_as(store, user) for user in "abc"))
    await get_as(store, "d")
    assert [entry.operation for entry in emulator.journal if entry.store == users.STORE] == ["get_item"] * 2
