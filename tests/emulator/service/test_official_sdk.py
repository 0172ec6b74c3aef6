"""The official SDK on the emulator, and beside its own file fallback."""

import asyncio
import os
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from azure.ai.agentserver.core.storage import FoundryStateStore, FoundryStorageError, _local_state
from hypothesis import given, settings
from hypothesis import strategies as st

from foundry_emulator import Clock, Emulator, Profile

HOSTED = {"FOUNDRY_HOSTING_ENVIRONMENT": "1"}
KEYS = ["a", "b", "c", "d", "e/é", "😀" * 64]

keys = st.sampled_from(KEYS)
tags = st.none() | st.dictionaries(st.sampled_from(["x", "y.Y"]), st.sampled_from(["1", "", "é &+"]))
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.dictionaries(st.text(max_size=3), scalars | st.text(max_size=5) | st.lists(scalars), max_size=2)
etags = st.sampled_from([None, None, "*", -1, 0])  # a number picks among those that the key has had


def step(method, optional=None, **arguments):
    return st.tuples(st.just(method), st.fixed_dictionaries(arguments, optional=optional))


listing = {"tags": tags, "limit": st.integers(1, 4), "order": st.sampled_from(["asc", "desc"])}
steps = st.one_of(
    step("create_item", key=keys, value=values, tags=tags),
    step("set_item", key=keys, value=values, tags=tags, if_match=etags),
    step("get_item", key=keys),
    step("delete_item", key=keys, if_match=etags),
    step("list_keys", listing),
    step("list_keys", listing, after=keys),
    step("list_keys", listing, before=keys),
    step("update", {"description": st.none() | st.text(max_size=3), "tags": tags}),
    step("advance", seconds=st.sampled_from([1, 1, 2, 5, -1])),
)


class Side:
    """One SDK store. ETags are opaque, so each is compared by its place in its key's history."""

    def __init__(self, store):
        self.store, self.etags, self.ids = store, {key: [] for key in KEYS}, {}

    async def do(self, method, **arguments):
        if isinstance(arguments.get("if_match"), int):
            arguments["if_match"] = (self.etags[arguments["key"]] or ['"none"'])[arguments["if_match"]]
        for side in {"after", "before"} & arguments.keys():
            arguments[side] = self.ids.get(arguments[side], "it_unknown")
        try:
            result = await getattr(self.store, method)(**arguments)
        except FoundryStorageError as error:
            etag = getattr(error, "current_etag", None)
            return type(error), error.status_code, etag and self.etags[arguments["key"]].index(etag)
        if method == "list_keys":
            return [self.plain(key) for key in result.keys], result.first_id, result.last_id, result.has_more
        return result and self.plain(result)

    def plain(self, model):
        fields = {name: value for name, value in model.as_dict().items() if value is not None}
        if "etag" in fields:
            self.ids[model.key], history = model.id, self.etags[model.key]
            if model.etag not in history:
                history.append(model.etag)
            fields["etag"] = history.index(model.etag)
        return fields


async def compare(profile, ttl, first_tags, script):
    async with Emulator(profile=profile, clock=Clock.manual()) as emulator:
        with (
            TemporaryDirectory() as root,
            patch.dict(os.environ, AGENTSERVER_STATE_ROOT=root),
            patch.object(_local_state, "_now", lambda: int(emulator.clock.now())),
        ):
            files = Side(await FoundryStateStore.get_or_create("s/é", item_ttl_seconds=ttl))
            emulated = Side(await sdk_store(emulator, "s/é", item_ttl_seconds=ttl))
            opening = [
                ("set_item", {"key": k, "value": {}, "tags": t})
                for k, t in zip(KEYS, first_tags, strict=False)
            ]
            for method, arguments in [
                *opening,
                *script,
                ("get", {}),
                ("delete", {}),
                ("delete", {}),
                ("get", {}),
            ]:
                if method == "advance":
                    emulator.clock.advance(**arguments)
                    method, arguments = "list_keys", {}
                assert await emulated.do(method, **arguments) == await files.do(method, **arguments)


async def sdk_store(backend, name, **options):
    with patch.dict(os.environ, HOSTED):
        return await FoundryStateStore.get_or_create(
            name, backend.credential, backend.endpoint, transport=backend.transport(), **options
        )


@settings(max_examples=100)
@given(st.sampled_from([-1, 3, 8]), st.lists(tags, min_size=4), st.lists(steps, min_size=10, max_size=30))
def test_the_sdk_files_profile_is_the_sdks_file_fallback(ttl, first_tags, script):
    asyncio.run(compare("sdk-files", ttl, first_tags, script))


async def test_the_comparison_tells_another_profile_apart():
    with pytest.raises(AssertionError):
        await compare(
            Profile.load("sdk-files").but(before="adjacent"),
            -1,
            [None] * 6,
            [("list_keys", {"before": key, "limit": 1}) for key in KEYS],
        )


async def test_the_sdk_works_in_process_and_over_https(backend):
    async with await sdk_store(backend, "s", user_isolation=True, user_id="ann") as store:
        reference = await store.create_item("k", {"n": 1}, tags={"a": "1"})
        await store.set_item("k", {"n": 2}, tags={"a": "2"}, if_match=reference.etag)
        assert (await store.get_item("k")).value == {"n": 2}
        assert [entry.key for entry in (await store.list_keys(tags={"a": "2"})).keys] == ["k"]
    async with await sdk_store(backend, "s", user_id="bob") as store:
        assert await store.get_item("k") is None


async def test_the_sdks_back_off_passes_on_the_manual_clock(emulator):
    store, start = await sdk_store(emulator, "s"), emulator.clock.now()
    emulator.fault("status", status=429, retry_after_seconds=3600, first=2)
    await store.set_item("k", {})
    assert emulator.clock.now() == start + 7200
