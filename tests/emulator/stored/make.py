"""The databases here stand for users' data: add one for each new schema version, and never write one again.

`python -m tests.emulator.stored.make` writes version_N.db with the emulator on the path, and beside it
version_N.json, which is what that emulator answered when it was asked for everything. Version 1 was written
by commit bc0695b.
"""

import asyncio
import json
from pathlib import Path
from unittest.mock import patch

from foundry_emulator import Clock, Emulator
from foundry_emulator.service.conversations import calls as conversation_calls
from foundry_emulator.storage.schema import VERSION
from tests.emulator.client import Client, Responses, conversations, ok

USERS = ("default", "ann")


def as_user(emulator, user):
    emulator.map_user(user, f"call-{user}")
    return Client.of(emulator).sending({"x-agent-foundry-call-id": f"call-{user}"})


async def fill(emulator, version):
    client = Client.of(emulator)
    ok(await client.create_store("s", item_ttl_seconds=-1, description="Kept for ever", tags={"team": "é"}))
    ok(await client.create_store("客户/42", user_isolation=True, item_ttl_seconds=3600))
    for number in range(25):
        ok(await client.put(f"k{number}", {"n": number}, tags={"even": str(number % 2 == 0)}))
        emulator.clock.advance(number % 2)
    ok(await client.put("k3", {"replaced": 'é"\0😀', "big": 2**70}))
    ok(await client.delete("k24"))
    for user in USERS:
        ok(await as_user(emulator, user).put("shared key", {"of": user}, store="客户/42"))
        if version >= 2:
            responses = Responses(as_user(emulator, user))
            ok(await responses.create("r1", [f"in-{user}"], ["out1"], conversation={"id": "c"}))
            ok(await responses.create("r2", ["in2"], ["out2"], [f"in-{user}", "out1"]))
        if version >= 3:
            first = {"metadata": {"of": user}, "items": [{"role": "user", "content": "é"}]}
            with patch.object(conversation_calls, "new_id", lambda prefix, beside="": f"{prefix}_1"):
                ok(await conversations(client, user).send("POST", body=first))
            await begin_turn(emulator, user, "r3", f"session of {user}")
            ok(await responses.create("r3", ["in3"], ["out3"], conversation={"id": "conv_1"}))


async def begin_turn(emulator, user, response_id, session):
    begin = emulator._service.conversations.begin_turn
    return await emulator._database.run(begin(user, "conv_1", response_id, session))


async def everything(emulator, version):
    seen = {"stores": ok(await Client.of(emulator).send("GET"))}
    for user in USERS:
        client = as_user(emulator, user)
        for store in ("s", "客户/42"):
            keys = await client.keys(store=store)
            seen[f"{user} {store}"] = [ok(await client.get(key, store)) for key in keys]
        seen[f"{user} filter"] = await client.keys(tags={"even": "True"})
        if version >= 2:
            responses = Responses(client)
            seen[f"{user} responses"] = [
                ok(await responses.get("r2")),
                ok(await responses.inputs("r2")),
                ok(await responses.history(conversation_id="c")),
            ]
        if version >= 3:
            seen[f"{user} conversation"] = [
                ok(await conversations(client, user).send("GET", "/conv_1")),
                ok(await conversations(client, user).send("GET", "/conv_1/items")),
                await begin_turn(emulator, user, "r3", "another session"),
            ]
    return seen


async def make(path):
    assert not path.exists()
    async with Emulator(path, clock=Clock.manual()) as emulator:
        await fill(emulator, VERSION)
        return await everything(emulator, VERSION)


if __name__ == "__main__":
    database = Path(__file__).with_name(f"version_{VERSION}.db")
    database.with_suffix(".json").write_text(json.dumps(asyncio.run(make(database))) + "\n")
