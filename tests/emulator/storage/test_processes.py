"""Servers that share a file, are killed, or are crowded."""

import asyncio
import itertools
import random
import subprocess
import sys
from contextlib import AsyncExitStack, suppress

from azure.core.exceptions import AzureError

from foundry_emulator import Emulator
from tests.commands import serving
from tests.emulator.client import Client, ok, served_client

COUNTER = """
import asyncio, sys
from foundry_emulator import Emulator
from tests.emulator.client import Client, ok

async def count():
    async with Emulator(sys.argv[1]) as emulator:
        client, increments = Client.of(emulator), 0
        assert (await client.create_store()).status_code in (201, 409)
        assert (await client.create("counter", {"n": 0})).status_code in (201, 409)
        while increments < 100:
            item = ok(await client.get("counter"))
            conditional = client.sending({"If-Match": item["etag"]})
            reply = await conditional.put("counter", {"n": item["value"]["n"] + 1})
            assert reply.status_code in (200, 412), reply.text()
            increments += reply.status_code == 200

print("ready", flush=True)
sys.stdin.read()
asyncio.run(count())
"""


def test_processes_create_one_file_together_and_lose_no_update(tmp_path, pytestconfig):
    command = [sys.executable, "-c", COUNTER, tmp_path / "a.db"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) for _ in range(3)]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    with Emulator(tmp_path / "a.db") as emulator:
        assert ok(asyncio.run(Client.of(emulator).get("counter")))["value"] == {"n": 300}


async def write_until_killed(process, client, prefix, kill_after):
    """The writes that the server acknowledged, by key."""
    acknowledged, numbers = {}, itertools.count()

    async def write():
        with suppress(AzureError):
            for number in numbers:
                key, value = f"{prefix}-{number}", {"text": str(number) * 2000}
                acknowledged[key] = ok(await client.put(key, value, tags={"a": "1"}))["etag"], value
                if len(acknowledged) == kill_after:
                    process.kill()

    async with client.transport:
        await client.create_store()
        await asyncio.gather(*(write() for _ in range(16)))
    assert process.wait(10) == -9
    return acknowledged


async def test_kill_9_under_concurrent_writes_loses_nothing_acknowledged(tmp_path):
    acknowledged = {}
    for life, kill_after in enumerate(random.Random(0).sample(range(20, 300), 4)):
        with serving("--database", tmp_path / "a.db", "--certificates", tmp_path) as (process, announced):
            acknowledged |= await write_until_killed(process, served_client(announced), life, kill_after)
    async with Emulator(tmp_path / "a.db") as emulator:
        client = Client.of(emulator)
        for key, written in acknowledged.items():
            item = ok(await client.get(key))
            assert (item["etag"], item["value"]) == written
        assert await client.keys(limit=100) == await client.keys(limit=100, tags={"a": "1"})


async def test_200_clients_at_once_meet_no_error_though_another_process_writes_too(tmp_path):
    async def work(client, name):
        for key in (f"{name}-1", f"{name}-2"):
            ok(await client.put(key, {"by": name}, tags={"by": name}))
            assert ok(await client.get(key))["value"] == {"by": name}
        ok(await client.delete(f"{name}-1"))
        assert await client.keys(tags={"by": name}) == [f"{name}-2"]

    with serving("--database", tmp_path / "a.db") as (_, announced):
        async with AsyncExitStack() as stack:
            neighbour = Client.of(await stack.enter_async_context(Emulator(tmp_path / "a.db")))
            await neighbour.create_store()
            remote = [served_client(announced) for _ in range(200)]
            for client in remote:
                await stack.enter_async_context(client.transport)
            await asyncio.gather(*(work(each, str(n)) for n, each in enumerate(remote + [neighbour] * 50)))
            assert len(await neighbour.keys(limit=100)) == 250
