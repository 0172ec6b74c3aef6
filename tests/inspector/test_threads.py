"""The saver's views: threads, their trees, and their checkpoints' state."""

import json
import pickle
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import ormsgpack
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from playwright.sync_api import expect

from foundry_emulator import Emulator, Profile, embedded_database
from foundry_emulator.clock import MANUAL_START
from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.checks.graphs import chat
from foundry_saver.saver import DEFAULT_PREFIX
from tests.commands import run
from tests.inspector.browsing import download, follow, held, keys, search, strike
from tests.saver import stored_threads as stored
from tests.saver.stored_threads import config, report

DAY = 86_400


def apart(work, *arguments, **options):
    """Runs what needs an event loop of its own, since Playwright holds this thread's."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments, **options).result()


def save(saver, *steps, thread_id="t", ns="", **values):
    for step in steps:
        checkpoint = empty_checkpoint() | {"id": f"c{step:04}", "channel_values": values}
        parent = {"checkpoint_id": f"c{step - 1:04}"} if step else {}
        where = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, **parent}}
        saver.put(where, checkpoint, {"source": "loop", "step": step}, {})


def address(server, page="thread", thread_id="t", **query):
    query = {"store": f"{DEFAULT_PREFIX}/{thread_id}", "user": "default", **query}
    return f"{server.control_url}/threads/{page}?{urlencode(query)}"


def listed(page):
    return page.locator("main [data-row]").all_text_contents()


@pytest.fixture
def saver(foundry_saver):
    return foundry_saver


@pytest.fixture
def embedded():
    """As `serve --embedded`."""
    with Emulator(embedded_database()) as emulator, emulator.serve() as server:
        yield server


def test_links_lead_from_the_first_page_to_a_paused_conversation(page, url, emulator, saver):
    call = {"name": "get_order", "args": {"id": 1042}, "id": "1"}
    replies = [
        AIMessage([{"type": "text", "text": "Let me look."}], tool_calls=[call]),
        ToolMessage("broken", tool_call_id="1", name="get_order"),
    ]
    nodes = [("look", lambda _: {"messages": replies}), ("approve", lambda _: interrupt("Refund?"))]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "look").compile(saver)
    with acting_as(user_id="ada"):
        graph.invoke({"messages": [("user", "Grüße")]}, config("客户/42"))
    outage, requests = emulator.fault("status", status=503, required=False), len(emulator.journal)

    page.goto(url)
    follow(page, "Threads")
    expect(page.locator("tbody tr")).to_contain_text("客户/42 ada paused → approve 3")
    follow(page, "客户/42")
    expect(page).to_have_title("Thread 客户/42 of ada · State Store inspector")
    latest = listed(page)[0]
    follow(page, latest, "#tree")
    expect(page.locator("#state .message")).to_have_text(
        ["human Grüße", "ai Let me look. → get_order(id=1042)", "tool get_order broken"]
    )
    expect(page.locator("#interrupts")).to_have_text("approve 'Refund?'")
    expect(page.locator("#changes .field > div > .name")).to_have_text(["messages[1]", "messages[2]"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 800

    follow(page, "Step 0")
    expect(page.locator("#writes")).to_contain_text("from look")
    expect(page.locator("#writes .message")).to_have_count(2)
    follow(page, "Step 1")
    strike(page, "Escape")
    expect(page.locator(":focus")).to_have_text(latest)
    strike(page, "Escape")
    expect(page.locator(":focus")).to_have_text("客户/42")
    assert (outage.fired, len(emulator.journal)) == (0, requests)


def test_the_pages_agree_with_the_commands(page, embedded):
    stored.pause()
    history = apart(report, "history", "t")["checkpoints"]
    page.goto(address(embedded))
    assert sorted(listed(page)) == [each["checkpoint_id"] for each in history]
    expect(page.locator("#tree")).to_contain_text("subgraph research")
    expect(page.locator(".heading")).to_contain_text("no damage")
    inner = history[-1]["checkpoint_id"]
    follow(page, inner, "#tree")
    assert json.loads(download(page)) == apart(report, "show", "t", inner)


def test_damage_is_shown_as_verify_finds_it(page, embedded):
    ids = stored.talk(3)
    page.goto(address(embedded, "checkpoint", checkpoint=ids[-1]))
    expect(page.locator("#state pre")).to_have_text(["[0]", "['ok']", "[1]", "['ok']", "[2]", "['ok']"])

    stored.lose(*stored.entries(kind="checkpoint", ckpt=ids[2]))
    [finding] = apart(report, "verify", "t", status=1)["findings"]
    page.goto(address(embedded))
    expect(page.locator("#findings .bad")).to_contain_text(finding["detail"])
    expect(page.locator("#tree")).to_contain_text("its parent was pruned or has expired")
    follow(page, finding["checkpoint_id"], "#findings")
    expect(page.locator("#state .bad")).to_contain_text("cannot be rebuilt")


def test_a_thread_of_the_published_saver_and_an_encrypted_one(page, embedded):
    apart(stored.publish, chat, ["hello"], store_name_prefix="app")
    stored.keep("secret", "closed", **stored.ENCRYPTED)
    page.goto(f"{embedded.control_url}/threads")
    follow(page, "t")
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#state pre")).to_have_text(["['hello']", "['ok']"])
    page.goto(address(embedded, thread_id="closed"))
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#state")).to_contain_text("encrypted")


def test_coming_expiry_is_shown_by_the_servers_clock(page, foundry_server, emulator, saver):
    save(saver, 0)
    page.goto(address(foundry_server))
    expect(page.locator("#findings")).to_be_empty()
    emulator.clock.advance(28 * DAY)
    page.reload()
    expect(page.locator("#findings")).to_contain_text("due in 2 days by this server's clock")
    emulator.clock.advance(3 * DAY)
    page.reload()
    expect(page.locator(".heading")).to_contain_text("first expiry: expired")
    emulator.clock.advance(-31 * DAY)
    assert saver.get(config())["id"] == "c0000"


def explained(page, server, cause, *, latest, first):
    page.goto(address(server))
    expect(page.locator(".card .name")).to_have_text([f"c{latest:04}", f"c{first:04}"])
    expect(page.locator(".why .badge")).to_have_text(cause)


@pytest.mark.foundry(profile="insertion")
def test_a_listing_in_order_and_then_a_tie(page, foundry_server, saver):
    save(saver, 0, 2)
    page.goto(address(foundry_server))
    expect(page.locator(".why")).to_have_text("They are the same.")
    save(saver, 1)
    explained(page, foundry_server, "tie", latest=2, first=1)
    follow(page, "See the requests")
    assert keys(page) == ["/c0001", "/c0002"]


@pytest.mark.foundry(profile="insertion")
@pytest.mark.parametrize("seconds_held", [0, 5])
def test_a_late_arrival_links_to_its_held_write(page, foundry_server, emulator, saver, seconds_held):
    save(saver, 0)
    with (
        held(emulator, lambda: save(saver, 1)),
        FoundryCheckpointSaver(transport=emulator.transport()) as other,
    ):
        save(other, 2, 3)
        emulator.clock.advance(seconds_held)
        page.goto(address(foundry_server))
        expect(page.locator("#findings")).to_contain_text("1 request to this thread is waiting")
    explained(page, foundry_server, "late arrival", latest=3, first=1)
    expect(page.locator("#tree tr", has_text="c0001")).to_contain_text("listed first late arrival")
    follow(page, "See the requests")
    assert (keys(page), keys(page, "tr.faulted")) == (["/c0001", "/c0003", "/c0002"], ["/c0001"])


def test_an_old_checkpoint_stored_later_is_a_backfill_as_far_as_the_journal_tells(
    page, foundry_server, emulator, saver
):
    save(saver, 1)
    emulator.clock.advance(7)
    save(saver, 0)
    explained(page, foundry_server, "backfill", latest=1, first=0)
    expect(page.locator(".why")).to_contain_text("7 s later")
    emulator.journal.clear()
    explained(page, foundry_server, "late arrival or backfill", latest=1, first=0)
    expect(page.locator(".why")).to_contain_text("not in this server's journal")


def test_a_backdated_latest_is_a_backfill(page, foundry_server, emulator, saver):
    save(saver, 0)
    with emulator.fault("backfill", created_at=MANUAL_START - 60):
        save(saver, 1)
    explained(page, foundry_server, "backfill", latest=1, first=0)
    follow(page, "See the requests")
    assert keys(page, "tr.faulted") == ["/c0001"]


@pytest.mark.foundry(profile=Profile(replace_moves=True))
def test_a_rewrite_is_not_taken_for_a_backfill(page, foundry_server, emulator, saver):
    for step in (0, 1, 0):
        emulator.clock.advance(1)
        save(saver, step)
    explained(page, foundry_server, "rewrite", latest=1, first=0)


@pytest.mark.foundry(profile="hostile")
def test_a_scrambled_listing_is_named(page, foundry_server, emulator, saver):
    for step in range(12):
        emulator.clock.advance(1)
        save(saver, step)
    page.goto(address(foundry_server))
    expect(page.locator(".card .name").first).to_have_text("c0011")
    expect(page.locator(".why .badge")).to_have_text("scrambled")


def test_a_subgraph_in_progress_and_a_lagging_listing_are_explained(page, foundry_server, emulator, saver):
    save(saver, 0)
    for step in (2, 1):
        emulator.clock.advance(1)
        save(saver, step, ns="inner:1")
    with emulator.fault("lag", seconds=30):
        save(saver, 3)
    page.goto(address(foundry_server))
    expect(page.locator(".order", has_text="inner:1").locator(".why .badge")).to_have_text("backfill")
    expect(page.locator("#findings")).to_contain_text("no saver finds these stored checkpoints yet: step 3.")


def test_threads_are_found_by_id_and_user_under_any_prefix(page, url, emulator, client, saver):
    long_id = "Conversation-" + "x" * 200
    save(saver, 0, thread_id="Order-7")
    save(saver, 0, thread_id=long_id)
    with acting_as(user_id="ada"):
        save(saver, 0, 1, thread_id="Order-7")
    options = {"store_name_prefix": "app/test", "user_isolation": False}
    with FoundryCheckpointSaver(transport=emulator.transport(), **options) as other:
        save(other, 0, thread_id="a/b")

    page.goto(f"{url}threads")
    assert listed(page) == ["a/b", "Order-7", long_id, "Order-7"]
    for typed, expected in {
        "conversation": [long_id],
        long_id: [long_id],
        "order-7 ": ["Order-7"] * 2,
    }.items():
        search(page, "Thread id", typed)
        assert listed(page) == expected
    search(page, "User", "Ada")
    follow(page, "Order-7")
    assert listed(page) == ["c0001", "c0000"]
    page.goto(f"{url}threads?id_like=a/b")
    follow(page, "a/b")
    assert listed(page) == ["c0000"]


def test_a_long_thread_is_read_a_page_at_a_time(page, foundry_server, saver, monkeypatch):
    monkeypatch.setattr("foundry_saver.views.pages.VERIFIED_ITEMS", 50)
    save(saver, *range(60))
    page.goto(address(foundry_server))
    assert listed(page) == [f"c{step:04}" for step in range(59, 9, -1)]
    expect(page.locator("#tree")).not_to_contain_text("pruned")
    follow(page, "check its 60 items for damage")
    expect(page.locator(".heading")).to_contain_text("no damage")
    follow(page, "Next")
    follow(page, "c0003", "#tree")
    strike(page, "Escape")
    expect(page.locator(":focus")).to_have_text("c0003")


def test_state_stays_text_and_names_no_class_into_being(page, embedded):
    text = "</pre>\"'><script>window.ran=1</script><img src=x>&amp;{{7*7}}"
    named = ormsgpack.Ext(0, ormsgpack.packb(["tabnanny", "NannyNag", text]))
    checkpoint = {"channel_values": {"object": named}, "channel_versions": {}}
    with FoundryCheckpointSaver() as saver:
        save(saver, 0, 1, ns=text)
        save(saver, 0, thread_id=text, **{text: [HumanMessage(text, name=text), {text: text}]})
    first, second = stored.entries(kind="checkpoint")
    for entry, kind, data in ((first, "msgpack", ormsgpack.packb), (second, "pickle", pickle.dumps)):
        blob = {"type": kind, "data": b64encode(data(checkpoint if entry is first else {})).decode()}
        stored.overwrite(entry, checkpoint=blob)

    for path, shown in {
        f"{embedded.control_url}/threads": text,
        address(embedded, thread_id=text): text,
        address(embedded, "checkpoint", text, checkpoint="c0000"): text,
        address(embedded, "checkpoint", checkpoint="c0000", ns=text): "NannyNag(",
        address(embedded, "checkpoint", checkpoint="c0001", ns=text): "pickled",
    }.items():
        page.goto(path)
        expect(page.locator("main")).to_contain_text(shown)
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert "tabnanny" not in sys.modules


def test_megabytes_of_state_are_shown_in_part_and_download_whole(page, foundry_server, saver):
    document, numbers = "注文🙂 " * 1_000_000, list(range(50_000))
    messages = [{"role": "user", "content": f"{number} {'x' * 2000}"} for number in range(1000)]
    save(saver, 0, messages=messages, document=document, numbers=numbers, last="kept")
    assert len(page.goto(address(foundry_server, "checkpoint", checkpoint="c0000")).body()) < 3_000_000
    expect(page.locator("#state .message").last).to_contain_text("999 xxx")
    expect(page.locator("#state .cut")).to_contain_text(
        ["earlier not shown", "shown in part", "shown in part"]
    )
    expect(page.locator("#state .field").last).to_contain_text("kept")
    values = json.loads(download(page, "Download the whole"))["values"]
    assert values == {"messages": messages, "document": document, "numbers": numbers, "last": "kept"}


def test_a_wrong_address_of_a_thread_says_what_is_wrong(page, foundry_server, saver):
    save(saver, 0)
    for path, status, told in [
        (address(foundry_server, user="bob"), 404, "holds none for the user bob"),
        (address(foundry_server, "checkpoint", checkpoint="c9"), 404, "no checkpoint 'c9'"),
        (address(foundry_server, "checkpoint"), 400, "checkpoint: Field required"),
        (address(foundry_server, "other"), 404, "Not Found"),
    ]:
        assert page.goto(path).status == status
        expect(page.locator("main")).to_contain_text(told)


def test_the_emulator_imports_langgraph_only_for_these_views():
    script = """if True:
        import sys, urllib.request, foundry_emulator
        with foundry_emulator.Emulator() as emulator, emulator.serve() as server:
            for path in ("/", "/threads"):
                urllib.request.urlopen(server.control_url + path).read()
                print("langgraph" in sys.modules)"""
    assert run(sys.executable, "-c", script).stdout.split() == ["False", "True"]
