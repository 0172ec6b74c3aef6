"""The list of threads, and one thread's tree, damage and expiry."""

import json
import sys

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from playwright.sync_api import expect

from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.format.items import Item
from foundry_saver.testing.checks.graphs import chat
from tests.commands import run
from tests.inspector.browsing import download, follow, keys, search, strike
from tests.inspector.threads import address, apart, listed, save
from tests.saver import stored_threads as stored
from tests.saver.stored_threads import config, report

DAY = 86_400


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
    expect(page.locator(".said")).to_have_text(["tool broken", "human Grüße", ""])
    latest = listed(page)[0]
    follow(page, latest, "#tree")
    expect(page.locator("#state .message")).to_have_text(
        ["human Grüße", "ai Let me look. → get_order(id=1042)", "tool get_order broken"]
    )
    expect(page.locator("#interrupts")).to_have_text("approve open It waits for an answer. 'Refund?'")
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
    changes = apart(report, "show", "t", inner, "--diff")["changes"]
    assert json.loads(download(page)) == apart(report, "show", "t", inner) | {"changes": changes}


def test_damage_is_shown_as_verify_finds_it(page, embedded):
    apart(stored.publish, chat, [0, 1, 2])
    checkpoints = stored.entries(kind="checkpoint")
    ids = [entry.checkpoint_id for entry in checkpoints]
    page.goto(address(embedded, "checkpoint", checkpoint=ids[-1]))
    expect(page.locator("#deltas pre")).to_have_text(["[0]", "['ok']", "[1]", "['ok']", "[2]", "['ok']"])

    stored.lose(checkpoints[2])
    [finding] = apart(report, "verify", "t", status=1)["findings"]
    page.goto(address(embedded))
    expect(page.locator("#findings .bad")).to_contain_text(["A run fails.", finding["detail"]])
    expect(page.locator(".heading .badge")).to_have_text("damaged")
    expect(page.locator("main")).not_to_contain_text("resumes here")
    expect(page.locator("#tree")).to_contain_text("its parent was pruned or has expired")
    follow(page, finding["checkpoint_id"], "#findings")
    expect(page.locator("#deltas .bad")).to_contain_text("cannot be rebuilt")


def test_damage_to_the_past_does_not_look_fatal(page, embedded):
    stored.keep("something")
    stored.overwrite(stored.entries(kind="checkpoint")[0], checkpoint="not a blob")
    page.goto(address(embedded))
    expect(page.locator("#findings .warn")).to_contain_text("This does not stop a run.")
    expect(page.locator("#findings .bad")).to_have_count(0)
    expect(page.locator(".card.ok").first).to_contain_text("foundry_saver resumes here.")


def test_a_thread_of_the_published_saver_and_an_encrypted_one(page, embedded):
    apart(stored.publish, chat, ["hello"], store_name_prefix="app")
    stored.keep("secret", "closed", **stored.ENCRYPTED)
    page.goto(f"{embedded.control_url}/threads")
    follow(page, "t")
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#deltas pre")).to_have_text(["['hello']", "['ok']"])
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
    expect(page.locator(".heading")).to_contain_text("· expired")
    emulator.clock.advance(-31 * DAY)
    assert saver.get(config())["id"] == "c0000"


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
    monkeypatch.setattr("foundry_saver.tools.pages.damage.MOST_ITEMS", 50)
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


def test_a_large_state_is_checked_only_when_asked_however_well_it_compresses(page, foundry_server, saver):
    save(saver, 0, 1, messages=[AIMessage("x" * 3_000_000), HumanMessage("the last")])
    page.goto(address(foundry_server))
    expect(page.locator(".said")).to_have_text(["", "human the last"])
    follow(page, "items for damage", exact=False)
    expect(page.locator(".heading")).to_contain_text("no damage")


def test_the_tree_names_each_next_node_and_joins_a_fork_to_its_parent(page, foundry_server, saver):
    builder = StateGraph(MessagesState).add_node("last", lambda _: {}, defer=True).add_edge("a", "last")
    for name in "ab":
        builder.add_node(name, lambda _: {})
    graph = builder.add_conditional_edges(START, lambda state: [Send(name, state) for name in "ab"])
    graph = graph.compile(saver)
    graph.invoke({"messages": []}, config())
    sent = next(each for each in graph.get_state_history(config()) if each.next == ("a", "b"))
    graph.update_state(sent.config, {"messages": []}, as_node="b")

    page.goto(address(foundry_server))
    expect(page.locator("#tree .next")).to_have_text(["→ last", "→ a, b"])
    lines = "rows => rows.map(row => [...row.children].map(line => [...line.classList].join(' ')))"
    assert page.locator(".graph div").evaluate_all(lines) == [
        ["down"],
        ["up down", "down"],
        ["up down joins", "up"],
        ["up down"],
        ["up"],
    ]


def test_a_thread_with_a_segment_and_an_item_of_an_unknown_kind(page, embedded):
    ids = stored.talk(60)
    stored.directly(lambda thread: thread.put(Item("odd", {}, {"kind": "later", "ns": "", "ckpt": ids[-1]})))
    assert stored.entries(kind="segment")
    page.goto(address(embedded))
    expect(page.locator(".heading")).to_contain_text("180 checkpoints")
    expect(page.locator(".heading")).to_contain_text("no damage")
    follow(page, ids[-1], "#tree")
    expect(page.locator("#deltas pre")).to_have_text(
        [text for n in range(60) for text in (f"[{n}]", "['ok']")]
    )
    follow(page, "raw item")
    strike(page, "Escape")
    for kind in ("segment", "later"):
        search(page, "Key or tag", f"kind={kind}")
        assert sorted(keys(page)) == [each.key for each in stored.entries(kind=kind)]


def test_closing_a_thread_leads_back_to_its_row_in_the_filtered_list(page, url, saver):
    for thread_id in ("Café 1", "Café 2", "other"):
        save(saver, 0, thread_id=thread_id)
    page.goto(f"{url}threads")
    search(page, "Thread id", "cafe\N{COMBINING ACUTE ACCENT}")
    follow(page, "Café 1")
    follow(page, "c0000", "#tree")
    strike(page, "Escape")
    strike(page, "Escape")
    assert listed(page) == ["Café 2", "Café 1"]
    expect(page.locator(":focus")).to_have_text("Café 1")


def test_a_search_says_which_threads_it_left_out(page, url, saver, monkeypatch):
    monkeypatch.setattr("foundry_saver.tools.pages.discovery.SEARCHED_HASHES", 1)
    older, newer = "x" * 200, "x" * 201
    for thread_id in (older, newer):
        save(saver, 0, thread_id=thread_id)
    page.goto(f"{url}threads?id_like=xxx")
    assert listed(page) == [newer]
    expect(page.locator("main .banner")).to_contain_text("1 older thread with a very long id")
    search(page, "Thread id", older)
    assert listed(page) == [newer, older]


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
