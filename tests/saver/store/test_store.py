"""FoundryStore: what it answers, what it refuses, and what it costs."""

import asyncio
import copy
import random
from datetime import UTC, datetime

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from foundry_emulator import PROFILES, Emulator, Profile
from foundry_saver import (
    ConfigurationError,
    FoundryCheckpointSaver,
    FoundryStore,
    StateTooLargeError,
    StoreUnavailableError,
    acting_as,
)
from foundry_saver.format import memories, packing
from foundry_saver.testing.checks.graphs import Plain

NOTES = ("notes",)
DEEP = tuple("abcdefghi")  # deeper than the tags go


LABELS = ["a", "A", "a/b", 'é"研🙂', "x" * 300]
KEYS = ["k", "K", "", " /a.md\0", "研" * 300]
NUMBERS = [-1, 0, 1, 1.5, "1", 2**70]
ANYTHING = [0, 1, "1", None, True, [1, {"n": 1}], [0], {"n": 0}, {"n": 1, "m": [2]}]


def draw_op(seeded, held):
    """Often about what is held, so that it has something to find."""
    choice, chance = seeded.choice, lambda: seeded.random() < 0.5

    def comparison(operators, operands):
        return {choice(operators): choice(operands) for _ in range(choice([1, 1, 2]))}

    def equality():
        return comparison(["$eq", "$ne"], ANYTHING)

    namespace = (*choice([(), (), (), DEEP]), *seeded.choices(LABELS, k=choice([1, 2])))
    namespace, key = choice(list(held)) if held and chance() else (namespace, choice(KEYS))
    value = {"n": choice(NUMBERS)} | ({"any": choice(ANYTHING)} if chance() else {})
    orderings = {"n": comparison(["$gt", "$gte", "$lt", "$lte"], NUMBERS)}
    other = {"any": choice([choice(ANYTHING), equality(), {"n": equality()}, [equality(), {}], {}])}
    page = {"limit": choice([100, 100, 2, 1, 0]), "offset": choice([0, 0, 1, 3])}
    path = tuple(label if chance() else choice([label, "*", "a"]) for label in namespace)
    depth = choice([0, 1, 1, 2, 10])
    conditions = [MatchCondition("prefix", path[:depth]), MatchCondition("suffix", path[-choice([1, 2]) :])]
    return choice(
        [
            *[PutOp(namespace, key, value)] * 2,
            PutOp(namespace, key, None),
            GetOp(namespace, key),
            *[SearchOp(namespace[:depth], choice([None, orderings, other, orderings | other]), **page)] * 2,
            ListNamespacesOp(
                tuple(seeded.sample(conditions, choice([0, 1, 2]))), choice([None, depth]), **page
            ),
        ]
    )


def plain(result):
    if isinstance(result, list):
        return list(map(plain, result))
    return (result.namespace, result.key, result.value) if hasattr(result, "value") else result


@pytest.mark.parametrize(
    "profile",
    [
        *(profile.but(max_page_size=10) for profile in PROFILES.values()),
        Profile(listed_tags="null", absent_store_listing=400, replace_moves=True),
        Profile(listed_tags="partial", tag_filter="loose"),
    ],
    ids=[*PROFILES, "null tags", "partial tags"],
)
def test_it_agrees_with_in_memory_store(profile):
    seeded, held = random.Random(repr(profile)), {}
    with Emulator(profile=profile) as emulator, FoundryStore(transport=emulator.transport()) as store:
        for _ in range(100):
            ops = [draw_op(seeded, held) for _ in range(seeded.randint(1, 6))]
            assert plain(store.batch(ops)) == [plain(holding(held).batch([op])[0]) for op in ops], ops
            held |= {op[:2]: op for op in ops if isinstance(op, PutOp)}
            held = {name: op for name, op in held.items() if op.value}


def holding(held):
    """Made anew and in order, since it lists namespaces that are empty, and searches in order of arrival."""
    (peer := InMemoryStore()).batch(op for _, op in sorted(held.items()))
    return peer


def noise(seed, size=1_500_000):
    return {"text": random.Random(seed).randbytes(size // 2).hex()}


def test_a_graph_remembers_across_threads_with_no_arguments(state_root):
    def count(state, *, store):
        store.put(NOTES, str(len(store.search(NOTES))), {"seen": True})
        return {"log": [item.key for item in store.search(NOTES)]}

    builder = StateGraph(Plain).add_node(count).add_edge(START, "count")
    for thread_id, expected in (("t", ["0"]), ("u", ["0", "1"])):
        with FoundryCheckpointSaver() as saver, FoundryStore() as store:
            graph = builder.compile(saver, store=copy.deepcopy(store))
            assert graph.invoke({"log": []}, {"configurable": {"thread_id": thread_id}}) == {"log": expected}
    assert (state_root / "foundry-statestore.db").exists()


@pytest.mark.parametrize("prefix", ["app", "app/test", "memories:app", "研" * 200])
def test_no_saver_takes_the_memories_for_a_thread(new_store, emulator, prefix):
    new_store(store_name_prefix=prefix).put(NOTES, "k", {"n": 1})
    assert new_store(store_name_prefix=prefix + "x").get(NOTES, "k") is None
    emulator.journal.clear()
    for each in (prefix, "app", "memories:app"):
        with FoundryCheckpointSaver(transport=emulator.transport(), store_name_prefix=each) as saver:
            assert list(saver.list(None)) == []
    assert {entry.operation for entry in emulator.journal} == {"list_stores"}


@pytest.mark.parametrize(("isolated", "seen"), [(True, []), (False, ["ada"])])
def test_users_see_only_their_own_unless_the_store_is_shared(new_store, isolated, seen):
    store = new_store(user_isolation=isolated)
    with acting_as(user_id="ada"):
        store.put(NOTES, "ada", {"n": 1})
    with acting_as(user_id="bob"):
        assert [item.key for item in store.search(())] == seen


@pytest.mark.parametrize("options", [{"user_isolation": False}, {"ttl": {"default_ttl": 5}}], ids=str)
@pytest.mark.parametrize("op", [GetOp(NOTES, "k"), PutOp(NOTES, "k", {"n": 2}), PutOp(NOTES, "k", None)])
def test_a_store_that_was_made_with_other_settings_is_refused(new_store, options, op):
    (first := new_store(**options)).put(NOTES, "k", {"n": 1})
    with pytest.raises(
        ConfigurationError, match=r"created with (user_isolation=False|a default_ttl of 5 min)"
    ):
        new_store().batch([op])
    assert first.get(NOTES, "k").value == {"n": 1}


def test_values_come_back_as_json_gives_them(store):
    value = {"z": 2**80, "a": [1.0, float("inf"), "\0\ud800"], "": {"$eq": None}}
    store.put(NOTES, "k", value | {"tuple": (1,), 7: "number"})
    assert repr(store.get(NOTES, "k").value) == repr(value | {"tuple": [1], "7": "number"})
    store.put(NOTES, "empty", {})
    assert store.get(NOTES, "empty").value == {}


def test_an_ordering_passes_over_what_it_cannot_compare_and_compares_dates_as_text(store):
    for key, when in {"old": "2025-12-31", "new": "2026-02-01", "none": None, "list": [1]}.items():
        store.put(NOTES, key, {"when": when})
    assert [item.key for item in store.search(NOTES, filter={"when": {"$gt": "2026-01-01"}})] == ["new"]
    assert store.search(NOTES, filter={"when": {"$gt": 0}}) == []


def test_a_memory_has_the_stores_times(store, emulator):
    created = datetime.fromtimestamp(emulator.clock.now(), UTC)
    store.put(NOTES, "k", {"n": 1})
    emulator.clock.advance(60)
    store.put(NOTES, "k", {"n": 2})
    item = store.get(NOTES, "k")
    assert (item.created_at, (item.updated_at - created).total_seconds()) == (created, 60)


def test_memories_never_expire_unless_asked(store, emulator):
    store.put(NOTES, "k", {"n": 1})
    emulator.clock.advance(100 * 365 * 86_400)
    assert store.get(NOTES, "k").value == {"n": 1}


@pytest.mark.parametrize("value", [{"n": 1}, noise(0)], ids=["small", "large"])
@pytest.mark.parametrize(
    ("ttl", "read", "lasts"),
    [
        ({}, lambda store: store.get(NOTES, "k"), True),
        ({}, lambda store: store.search(NOTES), True),
        ({}, lambda store: store.get(NOTES, "k", refresh_ttl=False), False),
        ({}, lambda store: store.search(NOTES, filter={"n": "other"}), False),
        ({"refresh_on_read": False}, lambda store: store.search(NOTES), False),
    ],
)
def test_a_read_restarts_the_ttl_of_what_it_returns(new_store, emulator, value, ttl, read, lasts):
    store = new_store(ttl={"default_ttl": 10, **ttl})
    store.put(NOTES, "k", value)
    written = store.search(NOTES, refresh_ttl=False)
    for _ in range(2):
        emulator.clock.advance(400)
        read(store)
        store.close()  # waits for the renewal
    assert store.search(NOTES, refresh_ttl=False) == (written if lasts else [])
    emulator.clock.advance(601)
    assert (store.get(NOTES, "k"), store.list_namespaces()) == (None, [])


@pytest.mark.parametrize("newer", [{"n": 2}, None])
def test_a_renewal_undoes_no_later_write(new_store, emulator, newer):
    reader, writer = (new_store(ttl={"default_ttl": 10}) for _ in range(2))
    writer.put(NOTES, "k", {"n": 1})
    emulator.clock.advance(60)
    with emulator.fault("hold", operation="put_item", first=1) as renewal:
        reader.get(NOTES, "k")
        renewal.wait()
        writer.put(NOTES, "k", newer)
    reader.close()
    assert getattr(writer.get(NOTES, "k"), "value", None) == newer


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"index": {"embed": len}}, "dims"),
        ({"index": {"dims": 2}}, "needs embed"),
        ({"index": {"dims": 2, "embed": 3}}, "needs embed"),
        ({"user_isolation": "no"}, "user_isolation"),
        ({"store_name_prefix": None}, "store_name_prefix"),
        ({"index": {"dims": 2, "embed": len, "fields": "text"}}, "list of paths"),
        ({"ttl": {"default_ttl": 0}}, "default_ttl"),
        ({"ttl": {"default_ttl": "60"}}, "default_ttl"),
        ({"ttl": {"default_ttl": float("nan")}}, "default_ttl"),
        ({"ttl": {"ttl": 60}}, "default_ttl"),
        ({"ttl": 60}, "default_ttl"),
        ({"store_name_prefix": "/"}, "store_name_prefix"),
        ({"endpoint": "http://127.0.0.1"}, "https"),
    ],
)
def test_a_wrong_argument_is_named(options, named):
    with pytest.raises(ConfigurationError, match=named):
        FoundryStore(**options)


@pytest.mark.parametrize(
    ("op", "named"),
    [
        (SearchOp(NOTES, query=[0.5]), "must be a string"),
        (SearchOp(NOTES, {"n": {1}}), "A filter must be JSON"),
        (PutOp(NOTES, "k", {}, index="text"), "list of fields"),
        (PutOp(NOTES, "k", {}, index=["\udcff"]), "lone surrogate"),
        (PutOp(NOTES, "k", {}, ttl=5), "one TTL"),
        (PutOp(NOTES, "k", {"tags": {1}}), "of type set"),
        (PutOp(NOTES, "k", {(1, 2): 3}), "must be JSON"),
        (PutOp(NOTES, "k", "text"), "must be a dict"),
        (PutOp("notes", "k", {}), "tuple of strings"),
        (GetOp(NOTES, "\udc80"), "UTF-8"),
        (SearchOp(NOTES, {"n": {"$in": [1]}}), r"operator '\$in'"),
        (SearchOp(NOTES, {"n": {"$gt": None}}), "a number or a string"),
        (SearchOp(NOTES, offset=-1), "negative"),
        (ListNamespacesOp(max_depth=-1), "negative"),
        ("get", "cannot hold a str"),
    ],
)
def test_a_wrong_operation_is_named_before_any_request(store, emulator, op, named):
    with pytest.raises(ConfigurationError, match=named):
        store.batch([PutOp(NOTES, "good", {}), op])
    assert len(emulator.journal) == 0


def test_a_put_with_ttl_none_as_langgraphs_server_makes_it_has_the_stores_ttl(new_store, emulator):
    store = new_store(ttl={"default_ttl": 10})
    store.put(NOTES, "k", {}, ttl=None)
    assert store.get(NOTES, "k")
    emulator.clock.advance(601)
    assert store.get(NOTES, "k") is None


def test_a_value_too_large_to_read_back_is_refused(store, monkeypatch):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(StateTooLargeError, match="1 MiB"):
        store.put(NOTES, "k", {"text": "x" * (1 << 20)})


@pytest.mark.foundry(profile=Profile(max_value_bytes=1_000_000))
@pytest.mark.parametrize(
    "value", [{"text": '"' * 65_000}, {"text": "研" * 900_000}, noise(0, 4_000_000)], ids=len
)
def test_a_value_of_any_size_is_stored(store, value):
    store.put(NOTES, "k", value)
    assert store.get(NOTES, "k").value == store.search((), filter=value)[0].value == value


@pytest.mark.parametrize("tag_filter", ["exact", "loose"])
def test_a_search_fetches_only_what_it_must(tag_filter):
    def fetches(prefix, **options):
        emulator.journal.clear()
        with FoundryStore(transport=emulator.transport()) as cold:
            found = [item.value["n"] for item in cold.search(prefix, **options)]
        return found, sum(entry.key.startswith("memory/") for entry in emulator.journal)

    emulator = Emulator(profile=Profile(tag_filter=tag_filter))
    with emulator, FoundryStore(transport=emulator.transport()) as store:
        for namespace in (("a",), ("ab",), ("b", "a"), ("x" * 300,), (*DEEP[1:], "1"), (*DEEP[1:], "2")):
            store.batch(PutOp(namespace, f"{n:02}", {"n": n}) for n in range(70))
        assert fetches(("a",), offset=20, limit=2) == ([20, 21], 2)
        assert fetches((*DEEP[1:], "2"), limit=1) == ([0], 1)
        assert fetches(("a",), filter={"n": {"$gt": 2}}, limit=1) == ([3], 64)
        assert fetches(("a",), filter={"n": {"$gt": 60}}, offset=7) == ([68, 69], 70)


def test_a_page_is_filled_although_a_memory_vanishes_from_it(store, emulator):
    store.batch(PutOp(NOTES, key, {}) for key in "abc")
    emulator.fault("vanish", key=memories.MemoryName(NOTES, "a").item_key)
    assert [item.key for item in store.search(NOTES, limit=2)] == ["b", "c"]


def test_reading_and_deleting_create_nothing(store, emulator):
    store.delete(NOTES, "k")
    assert (store.get(NOTES, "k"), store.search(()), store.list_namespaces()) == (None, [], [])
    assert not {"create_store", "delete_item"} & {entry.operation for entry in emulator.journal}


def test_a_store_that_was_deleted_is_made_again(store, emulator):
    store.put(NOTES, "old", {})
    emulator.reset()
    store.put(NOTES, "new", {})
    assert [item.key for item in store.search(())] == ["new"]


async def test_a_value_is_taken_as_it_is_when_the_call_begins(store):
    putting = asyncio.create_task(store.aput(NOTES, "k", value := {"n": 1}))
    await asyncio.sleep(0)
    value["n"] = 2
    await putting
    assert (await store.aget(NOTES, "k")).value == {"n": 1}


def test_a_failure_is_retried_and_logged_as_the_savers_are(store, emulator, caplog):
    emulator.fault("status", status=503, first=2)
    store.put(NOTES, "k", {})
    with emulator.fault("status", status=503), pytest.raises(StoreUnavailableError) as raised:
        store.delete(NOTES, "k")
    assert caplog.messages == [f"store.delete failed: {raised.value}"]


def test_a_renewal_that_fails_is_only_logged(new_store, emulator, caplog):
    (store := new_store(ttl={"default_ttl": 10})).put(NOTES, "k", {"n": 1})
    emulator.clock.advance(60)
    emulator.fault("status", status=503, operation="put_item")
    assert store.get(NOTES, "k").value == {"n": 1}
    store.close()
    assert [(record.levelname, "HTTP 503" in record.message) for record in caplog.records] == [
        ("WARNING", True)
    ]
