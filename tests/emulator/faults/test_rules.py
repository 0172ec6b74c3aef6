"""Which requests a rule hits, and how a wrong rule or settings file is refused."""

import asyncio
import random

import httpx
import pytest

from foundry_emulator import Clock, Emulator, EmulatorError, Profile
from foundry_emulator.faults.spec import latency_fault, load_faults
from tests.commands import serving
from tests.emulator.client import Client


@pytest.mark.parametrize(
    ("trigger", "hits"),
    [
        ({}, [1, 2, 3, 4]),
        ({"nth": 3}, [3]),
        ({"first": 2}, [1, 2]),
        ({"probability": 1}, [1, 2, 3, 4]),
        ({"probability": 0, "required": False}, []),
    ],
    ids=str,
)
async def test_triggers_count_matches_only(client, emulator, trigger, hits):
    rule = emulator.fault("status", status=500, operation="put_item", **trigger)
    failed = []
    for number in (1, 2, 3, 4):
        await client.list()
        if (await client.put("k")).status_code == 500:
            failed.append(number)
    assert (failed, rule.fired) == (hits, len(hits))


@pytest.mark.parametrize(
    ("match", "hits"),
    [
        ({"operation": "write"}, "put create delete"),
        ({"operation": "read"}, "get list"),
        ({"operation": ("get_item", "put_item")}, "put get"),
        ({"store": "t/*"}, "create"),
        ({"key": "a[1]?"}, "put get delete"),
        ({"key": "a*"}, "put create get delete"),
        ({"tags": {"kind": "x"}}, "put get list delete"),
        ({"tags": {"kind": "x", "n": "1"}, "operation": "read"}, "get"),
    ],
    ids=str,
)
async def test_matching(client, emulator, match, hits):
    await client.create_store("t/1")
    emulator.journal.clear()
    emulator.fault("latency", seconds=0, **match)
    await client.put("a[1]?", tags={"kind": "x", "n": "1"})
    await client.create("a1b", store="t/1", tags={"kind": "y"})
    await client.get("a[1]?")
    await client.list(tags={"kind": "x"})
    await client.delete("a[1]?")
    assert [entry.operation.split("_")[0] for entry in emulator.journal if entry.faults] == hits.split()


async def attempts_needed(seed, shuffle_seed):
    async def put_until_stored(key):
        attempts = 1
        while (await client.put(key)).status_code == 503:
            attempts += 1
            for _ in range(shuffler.randrange(4)):
                await asyncio.sleep(0)
        return key, attempts

    shuffler = random.Random(shuffle_seed)
    async with Emulator(seed=seed, clock=Clock.manual()) as emulator:
        client = Client.of(emulator)
        await client.create_store()
        emulator.fault("status", status=503, probability=0.3)
        keys = shuffler.sample([f"k{n}" for n in range(200)], 200)
        return dict(await asyncio.gather(*map(put_until_stored, keys)))


async def test_chance_follows_the_seed_whatever_the_interleaving():
    outcome = await attempts_needed(seed=1, shuffle_seed=1)
    assert outcome == await attempts_needed(seed=1, shuffle_seed=2)
    assert outcome != await attempts_needed(seed=2, shuffle_seed=1)
    assert 0.2 < sum(attempts > 1 for attempts in outcome.values()) / 200 < 0.4
    assert max(outcome.values()) > 2


@pytest.mark.parametrize(
    ("effect", "fields", "named"),
    [
        ("explode", {}, "effect"),
        ("status", {}, "status"),
        ("status", {"status": 200}, "status"),
        ("status", {"status": "503"}, "status"),
        ("status", {"status": 429, "retry_after_seconds": 10**12}, "retry_after_seconds"),
        ("reset", {"seconds": 1}, "seconds"),
        ("reset", {"stroe": "s"}, "stroe"),
        ("reset", {"operation": "put"}, "operation"),
        ("reset", {"nth": 0}, "nth"),
        ("reset", {"nth": 1, "first": 1}, "first"),
        ("reset", {"probability": 30}, "probability"),
        ("reset", {"tags": {"step": 1}}, "tags.step"),
        ("latency", {"seconds": float("nan")}, "seconds"),
        ("latency", {"seconds": (2, 1)}, "seconds"),
        ("latency", {"seconds": [1, 2, 3]}, "seconds"),
        ("latency", {"seconds": ["1", "2"]}, "seconds"),
        ("rate_limit", {}, "per_second"),
        ("backfill", {"created_at": -1}, "created_at"),
        ("vanish", {"operation": "put_item"}, "operation"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_field_named(emulator, effect, fields, named):
    with pytest.raises(EmulatorError, match=f"^Fault rule: {named}"):
        emulator.fault(effect, **fields)
    assert emulator.rules == ()


@pytest.mark.parametrize(
    ("latency", "seconds"),
    [("hosted", (0.075, 0.1)), ("0.02", 0.02), ("0.02-0.05", (0.02, 0.05)), (1, 1), ([0, 1], (0, 1))],
)
def test_latency_as_a_flag_or_a_marker_gives_it(latency, seconds):
    assert latency_fault(latency).seconds == seconds


def test_the_flag_arms_a_rule_that_need_not_fire():
    with serving("--latency", "hosted") as (_, announced):
        (armed,) = httpx.get(f"{announced['control_url']}/faults").json()["data"]
    assert armed["rule"] == {"effect": "latency", "seconds": [0.075, 0.1], "required": False}


@pytest.mark.parametrize("latency", ["", "fast", "20ms", "-1", "2-1", "1-2-3", "nan", True])
def test_a_wrong_latency_is_refused(latency):
    with pytest.raises(EmulatorError, match=r"^Latency"):
        latency_fault(latency)


RULES = '[[fault]]\neffect = "reset"\nkey = "é*"\n\n[[fault]]\neffect = "lag"\nseconds = 2\ntags.a = "1"\n'


@pytest.mark.parametrize("text", [RULES, "\ufeff" + RULES.replace("\n", "\r\n")], ids=["plain", "Notepad"])
def test_a_fault_file(tmp_path, text):
    (tmp_path / "faults.toml").write_bytes(text.encode())
    assert [fault.as_written() for fault in load_faults(tmp_path / "faults.toml")] == [
        {"effect": "reset", "key": "é*"},
        {"effect": "lag", "seconds": 2, "tags": {"a": "1"}},
    ]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (RULES.replace("seconds", "secs").encode(), "rule 2: secs"),
        (b'[fault]\neffect = "reset"', r"under \[\[fault\]\]"),
        (b'[[faults]]\neffect = "reset"', r"'faults'.*\[\[fault\]\]"),
        (b"", "no rule"),
        (b"fault = [1]", "rule 1"),
        (b"[[fault]]\neffect = reset", "line 2"),
        (RULES.encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 100_000, "TOML"),
        (b"#" * 2_000_000, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_fault_file_is_refused_by_name(tmp_path, content, problem):
    (tmp_path / "faults.toml").write_bytes(content)
    with pytest.raises(EmulatorError, match=f"faults.toml.*{problem}"):
        load_faults(tmp_path / "faults.toml")


def test_a_profile_file_changes_the_hosted_profile(tmp_path):
    path = tmp_path / "profile.toml"
    path.write_text('cursor = "id"\nmax_page_size = 7\n')
    assert Profile.load(path) == Profile.load("hosted").but(cursor="id", max_page_size=7)
    path.write_text("max_page_size = 0")
    with pytest.raises(EmulatorError, match=r"profile\.toml: max_page_size"):
        Profile.load(path)


def test_a_wrong_profile_is_refused():
    with pytest.raises(EmulatorError, match=r"'hostil'.*hosted, sdk-files, insertion, reversed, hostile"):
        Emulator(profile="hostil")
    with pytest.raises(EmulatorError, match="page_size"):
        Profile().but(page_size=1)
