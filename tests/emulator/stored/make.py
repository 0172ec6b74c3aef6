"""The databases here stand for users' data: add one for each new schema version, and never write one again.

`python -m tests.emulator.stored.make` writes version_N.db with the emulator on the path, and beside it
version_N.json, which is what that emulator answered when it was asked for everything. Version 1 was written
by commit bc0695b.
"""

import asyncio
import json
from pathlib import Path

from foundry_emulator import Clock, Emulator
from foundry_emulator.storage.schema import VERSION
from tests.emulator.client import Client, Responses, ok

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
    return seen


async def make(path):
    assert not path.exists()
    async with Emulator(path, clock=Clock.manual()) as emulator:
        await fill(emulator, VERSION)
        return await everything(emulator, VERSION)


if __name__ == "__main__":
    database = Path(__file__).with_name(f"version_{VERSION}.db")
    database.with_suffix(".json").write_text(json.dumps(asyncio.run(make(database))) + "\n")
