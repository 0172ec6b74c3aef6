"""Search by meaning, held against `InMemoryStore`, and what it costs."""

import asyncio
import random
import shutil
from pathlib import Path

import pytest
from langchain_core.embeddings import Embeddings
from langgraph.store.base import PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from foundry_emulator import PROFILES, Emulator, Profile
from foundry_saver import ConfigurationError, FoundryStore, acting_as
from foundry_saver.store import collection
from tests.saver.store.test_store import NOTES, noise
from tests.saver.stored import memories_2


class Model(Embeddings):
    """It gives each text a random vector of its own, and keeps the texts of each call."""

    def __init__(self, dims=8):
        self.dims, self.calls = dims, []

    def embed_documents(self, texts):
        self.calls.append(texts)
        return list(map(self.embed_query, texts))

    def embed_query(self, text):
        seeded = random.Random(text)
        return [seeded.uniform(-1, 1) for _ in range(self.dims)]


def index(model=None, fields=("text",)):
    model = model or Model()
    return {"embed": model, "dims": model.dims, "fields": fields and list(fields)}


def keys(items):
    return [item.key for item in items]


def notes(count):
    return [PutOp(NOTES, f"{number:03}", {"text": f"note {number}"}) for number in range(count)]


@pytest.mark.parametrize(
    ("profile", "fields"),
    [
        (PROFILES["hosted"], None),
        (PROFILES["hostile"].but(max_page_size=10), ["text", "tags[*]"]),
        (Profile(listed_tags="null"), ["{text,n}"]),
        (Profile(listed_tags="partial", tag_filter="loose"), ["owner.name", "missing"]),
    ],
    ids=["hosted", "hostile", "null tags", "partial tags"],
)
def test_results_order_and_scores_are_those_of_in_memory_store(profile, fields):
    seeded, peer = random.Random(0), InMemoryStore(index=index(fields=fields))
    puts = [
        PutOp(
            (namespace,),
            f"{n:02}",
            {"text": f"{namespace}{n}", "n": n, "tags": [f"{namespace}{n}{tag}" for tag in "xy"[: n % 3]]}
            | {"owner": {"name": f"owner of {namespace}{n}"}},
            index=seeded.choice([None, None, None, False, ["tags[0]"]]),
        )
        for namespace in "ab"
        for n in range(15)
    ]
    for put in puts:
        peer.batch([put])
    with (
        Emulator(profile=profile) as emulator,
        FoundryStore(transport=emulator.transport(), index=index(fields=fields)) as store,
    ):
        store.batch(puts)
        for _ in range(30):
            prefix, query = seeded.choice([(), ("a",)]), seeded.choice(["a3", "b7x", "other", "", None])
            where = seeded.choice([None, {"n": {"$gte": 6}}])
            offset, limit = seeded.choice([0, 0, 2, 12]), seeded.choice([1, 5, 100])
            # InMemoryStore applies no offset to memories without a vector, so its pages repeat them.
            expected = peer.search(prefix, query=query, filter=where, limit=100)[offset : offset + limit]
            found = store.search(prefix, query=query, filter=where, limit=limit, offset=offset)
            assert [(i.namespace, i.key, i.value) for i in found] == [
                (i.namespace, i.key, i.value) for i in expected
            ]
            assert [i.score for i in found] == pytest.approx([i.score for i in expected], abs=1e-6)


async def test_a_batch_embeds_in_one_call_and_no_other_process_embeds_it_again(new_store):
    writer, reader = Model(), Model()
    await new_store(index=index(writer)).abatch([*notes(20), PutOp(NOTES, "twin", {"text": "note 7"})])
    found = await new_store(index=index(reader)).asearch(NOTES, query="note 7", limit=2)
    assert (keys(found), found[0].score) == (["007", "twin"], pytest.approx(1))
    assert ([len(texts) for texts in writer.calls], reader.calls) == ([20], [])


def test_a_large_memory_keeps_its_vectors(new_store):
    new_store(index=index()).put(NOTES, "k", value := {"text": "tea", "file": noise(0)})
    (found,) = new_store(index=index()).search(NOTES, query="tea")
    assert (found.value, found.score) == (value, pytest.approx(1))


def test_a_put_replaces_the_vectors_and_a_memory_with_none_comes_last(new_store):
    store = new_store(index=index())
    store.batch(notes(3))
    store.put(NOTES, "000", {"text": "note 0"}, index=False)
    found = store.search(NOTES, query="note 0")
    assert (found[-1].key, [item.score is None for item in found]) == ("000", [False, False, True])


def fail(texts):
    raise TimeoutError


@pytest.mark.parametrize(
    ("embed", "error", "named"),
    [
        (fail, TimeoutError, None),
        (lambda texts: [[1.0]] * len(texts), ConfigurationError, "dims=2"),
        (lambda texts: [[1.0, float("nan")]] * len(texts), ConfigurationError, "NaN"),
        (lambda texts: [[1.0, 1.0]], ConfigurationError, "one for each"),
    ],
)
def test_a_failed_embedding_stores_nothing(new_store, emulator, embed, error, named):
    with pytest.raises(error, match=named):
        new_store(index={"embed": embed, "dims": 2}).batch([*notes(2), PutOp(NOTES, "gone", None)])
    assert len(emulator.journal) == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_reindex_embeds_old_memories_and_cures_vectors_of_another_size(new_store, emulator, is_async):
    def reindex(*prefix, **options):
        if is_async:
            return asyncio.run(store.areindex(*prefix, **options))
        return store.reindex(*prefix, **options)

    new_store().batch([*notes(2), PutOp(NOTES, "never", {"text": "x"}, index=False)])
    new_store(index=index(Model(4))).put(NOTES, "short", {"text": "x", "title": "tea"}, index=["title"])
    new_store().put(("other",), "k", {"text": "x"})
    before = (store := new_store(index=index())).search(NOTES)
    with pytest.raises(ConfigurationError, match=r"vectors of 4 numbers.*reindex\(\)"):
        store.search(NOTES, query="tea")
    emulator.clock.advance(60)
    assert [reindex(NOTES), reindex(NOTES), reindex(), reindex(force=True)] == [3, 0, 1, 4]
    found = store.search(NOTES, query="tea")
    assert [(item.key, item.score) for item in found[::3]] == [("short", pytest.approx(1)), ("never", None)]
    assert store.search(NOTES) == before


def test_vectors_of_another_model_of_the_same_size_are_not_ranked(new_store):
    def store_with(name):
        model = Model()
        model.model = name
        return new_store(index=index(model))

    store_with("old").batch(notes(2))
    assert keys(store_with(None).search(NOTES, query="note 1")) == ["001", "000"]
    store = store_with("new")
    with pytest.raises(ConfigurationError, match=r"model 'old'.*force=True"):
        store.search(NOTES, query="note 1")
    store.reindex(force=True)
    assert keys(store.search(NOTES, query="note 1")) == ["001", "000"]


@pytest.mark.parametrize("newer", [{"text": "newer"}, None])
def test_reindex_undoes_no_later_write(new_store, newer):
    def embed(texts):
        writer.put(NOTES, "k", newer)
        return [[1.0]]

    (writer := new_store()).put(NOTES, "k", {"text": "older"})
    assert new_store(index={"embed": embed, "dims": 1}).reindex() == 0
    assert getattr(writer.get(NOTES, "k"), "value", None) == newer


def test_a_repeated_search_costs_the_listing_and_the_changed_memories(new_store, emulator):
    reader, writer = new_store(index=index()), new_store(index=index())
    writer.batch(notes(250))
    assert keys(reader.search(NOTES, query="note 9", limit=1)) == ["009"]
    writer.batch([PutOp(NOTES, "009", None), PutOp(NOTES, "100", {"text": "note 9"})])
    emulator.journal.clear()
    assert keys(reader.search(NOTES, query="note 9", limit=1)) == ["100"]
    assert [entry.operation for entry in emulator.journal] == ["list_keys"] * 4 + ["get_item"]


def test_the_cache_is_bounded_and_forgetting_changes_no_answer(new_store, emulator, monkeypatch):
    monkeypatch.setattr(collection, "CACHE_BYTES", 20_000)
    (store := new_store(index=index(Model(384)))).batch(notes(20))
    first = store.search(NOTES, query="note 3")
    emulator.journal.clear()
    assert store.search(NOTES, query="note 3") == first
    fetched = sum(entry.operation == "get_item" for entry in emulator.journal)
    assert 20 - 20_000 // (384 * 4) <= fetched < 20


def test_changing_a_result_does_not_change_the_next(new_store):
    (store := new_store(index=index())).batch(notes(1))
    store.search(NOTES, query="x")[0].value["text"] = "changed"
    assert store.search(NOTES, query="x")[0].value == {"text": "note 0"}


@pytest.mark.parametrize("listed_tags", ["all", "null"])
def test_no_user_sees_or_is_ranked_by_the_memories_of_another(listed_tags):
    emulator = Emulator(profile=Profile() if listed_tags == "all" else Profile(listed_tags="null"))
    with emulator, FoundryStore(transport=emulator.transport(), index=index()) as store:
        for user in ("ada", "bob"):
            with acting_as(user_id=user):
                store.put(NOTES, "k", {"text": user})
        seen = {}
        for user in ("ada", "bob", "eve"):
            with acting_as(user_id=user):
                seen[user] = [(i.value["text"], i.score > 0.999) for i in store.search((), query="ada")]
    assert seen == {"ada": [("ada", True)], "bob": [("bob", False)], "eve": []}


def test_without_an_index_a_query_is_ignored_and_that_is_logged_once(store, caplog):
    store.batch(notes(2))
    assert not caplog.records
    store.put(NOTES, "k", {"text": "x"}, index=["text"])
    (found,) = store.batch([SearchOp(NOTES, query="note 1")])
    assert [(item.key, item.score) for item in found] == [("000", None), ("001", None), ("k", None)]
    assert ["has no index" in message for message in caplog.messages] == [True]
    with pytest.raises(ConfigurationError, match="given an index"):
        store.reindex()


def opened(name, tmp_path):
    return Emulator(shutil.copy(Path(memories_2.__file__).with_name(name), tmp_path))


def test_a_database_of_format_2_opens_whole(tmp_path):
    with (
        opened("memories_2.db", tmp_path) as emulator,
        FoundryStore(transport=emulator.transport(), index=memories_2.INDEX) as store,
    ):
        memories_2.check(store)


def test_memories_of_format_1_can_be_embedded(tmp_path):
    with (
        opened("memories_1.db", tmp_path) as emulator,
        FoundryStore(transport=emulator.transport(), index=index(), newest_first=True) as store,
    ):
        before = store.search(())
        assert store.reindex() == 2
        assert keys(store.search((), query="again " * 1000, limit=1)) == ["/compressed.md"]
        assert sorted(store.search(()), key=repr) == sorted(before, key=repr)
