"""Threads for the commands to look at, and ways to damage them."""

import asyncio
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode

from langchain_azure_ai.agents.hosting import FoundryCheckpointSaver as PublishedSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from typer.testing import CliRunner

from foundry_emulator.tools.cli import app as emulator_app
from foundry_saver import FoundryCheckpointSaver
from foundry_saver.format.items import Item
from foundry_saver.testing.checks.graphs import Plain, asks, chat, line, says
from foundry_saver.threads import scan
from foundry_saver.tools.cli import app


def command(*arguments, status=0, input=None):
    """What the command printed. An exception that escapes it fails the test. None allows any status."""
    result = CliRunner().invoke(app, arguments, input=input, catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result.output


def report(*arguments, status=0):
    return json.loads(command(*arguments, "--json", status=status))


def listed(*options):
    return {each["thread_id"]: each for each in report("threads", *options)["threads"]}


def config(thread_id="t"):
    return {"configurable": {"thread_id": thread_id}}


def talk(turns, thread_id="t", *, snapshot_frequency=1000, **options):
    """Turns of a chat in a DeltaChannel. Gives its checkpoints' IDs, oldest first."""
    with FoundryCheckpointSaver(**options) as saver:
        graph = chat(saver, snapshot_frequency)
        for turn in range(turns):
            graph.invoke({"log": [turn]}, config(thread_id), durability="sync")
        return sorted(each.checkpoint["id"] for each in saver.list(config(thread_id)))


def chat_log(thread_id="t", **options):
    with FoundryCheckpointSaver(**options) as saver:
        return chat(saver).get_state(config(thread_id)).values.get("log")


def approval(saver):
    inner = line(None, Plain, {"search": says("found"), "approve": asks("Refund?")})
    return line(saver, Plain, {"plan": says("planned"), "research": inner})


def pause(thread_id="t", **options):
    with FoundryCheckpointSaver(**options) as saver:
        approval(saver).invoke({"log": []}, config(thread_id))


def keep(value, thread_id="t", **options):
    """A finished thread whose log holds `value`."""
    with FoundryCheckpointSaver(**options) as saver:
        line(saver, Plain, {"note": says(value)}).invoke({"log": []}, config(thread_id))


def publish(build, inputs, thread_id="t", **options):
    """Run a graph under the published saver, and import its files."""

    async def run():
        async with PublishedSaver(**options) as saver:
            for each in inputs:
                await build(saver).ainvoke({"log": [each]}, config(thread_id), durability="sync")

    asyncio.run(run())
    assert CliRunner().invoke(emulator_app, ["import"]).exit_code == 0


class _Cipher:
    def encrypt(self, plaintext):
        return "base64", urlsafe_b64encode(plaintext)

    def decrypt(self, name, ciphertext):
        return urlsafe_b64decode(ciphertext)


ENCRYPTED = {"serde": EncryptedSerializer(_Cipher())}


def directly(action, thread_id="t"):
    with FoundryCheckpointSaver() as saver:
        return saver._run(lambda threads: action(threads.named(thread_id)))


def entries(thread_id="t", **tags):
    found = directly(lambda thread: scan(thread), thread_id)
    return sorted((each for each in found if tags.items() <= each.tags.items()), key=lambda each: each.key)


def lose(*lost):
    assert lost
    for entry in lost:
        directly(lambda thread, key=entry.key: thread.delete(key))


def overwrite(entry, tags=None, thread="t", **fields):
    value = directly(lambda own: own.get(entry.key), thread).value
    directly(lambda own: own.put(Item(entry.key, value | fields, {**entry.tags, **(tags or {})})), thread)
