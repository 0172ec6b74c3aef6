"""The pages of threads that are paused, failed, forked or expired, and of all that a message carries."""

import contextlib
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.types import Command
from playwright.sync_api import expect

from foundry_saver import DamagedThreadError, FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import Plain, asks, chat, delta_state, fan, line, says
from tests.inspector.browsing import download, follow, put
from tests.inspector.threads import address, apart, listed, save
from tests.saver.stored_threads import command, config
from tests.saver.tools.inspection.test_messages import chat_of_messages
from tests.saver.tools.inspection.test_tasks import fails

DAY = 86_400


def fail_beside_a_pause(saver):
    graph = fan(saver, Plain, {"ask": asks("Refund?"), "pay": fails})
    with contextlib.suppress(OSError):
        graph.invoke({"log": []}, config() | {"max_concurrency": 1})


def test_an_answered_question_is_shown_with_its_answer(page, foundry_server, saver):
    graph = line(saver, Plain, {"approve": asks("Refund?")})
    for given in ({"log": []}, Command(resume="yes")):
        graph.invoke(given, config())
    page.goto(address(foundry_server))
    expect(page.locator("#tree .badge", has_text="paused")).to_have_count(0)
    expect(page.locator("#tree tr", has_text="answered")).to_contain_text("→ approve")
    follow(page, listed(page)[1], "#tree")
    expect(page.locator("#interrupts .field")).to_have_text(["approve answered 'Refund?'", "answer 'yes'"])
    expect(page.locator("main")).not_to_contain_text("__resume__")


def test_a_failure_and_a_pause_are_both_shown(page, url, saver):
    fail_beside_a_pause(saver)
    page.goto(f"{url}threads")
    expect(page.locator(".status")).to_have_text("failed paused → ask, pay")
    follow(page, "t")
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#interrupts")).to_contain_text("ask open")
    expect(page.locator("#errors")).to_contain_text("pay failed")


def test_a_pause_on_a_branch_that_was_left_is_abandoned(page, foundry_server, saver):
    paused = line(saver, Plain, {"approve": asks("Refund?")})
    paused.invoke({"log": []}, config())
    line(saver, Plain, {"approve": says("done")}).invoke(None, paused.get_state(config()).parent_config)
    page.goto(address(foundry_server))
    expect(page.locator("#tree")).not_to_contain_text("paused")
    with page.expect_navigation():
        page.locator("#tree tr", has_text="abandoned").locator("[data-row]").click()
    expect(page.locator("#interrupts")).to_contain_text("approve abandoned")


def test_an_expired_thread_starts_anew(page, url, emulator, saver):
    graph = line(saver, Plain, {"approve": asks("Refund?")})
    graph.invoke({"log": ["old"]}, config())
    emulator.clock.advance(31 * DAY)
    page.goto(f"{url}threads")
    expect(page.locator(".status")).to_have_text("expired")
    follow(page, "t")
    expect(page.locator("#findings")).to_contain_text("An answer to its last question fails")
    for claim in ("resumes here", "no damage", "renews", "latest", "paused"):
        expect(page.locator("main")).not_to_contain_text(claim)
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#interrupts")).to_have_text("approve expired 'Refund?'")
    with pytest.raises(DamagedThreadError):
        graph.invoke(Command(resume="yes"), config())
    assert graph.invoke({"log": ["new"]}, config())["log"] == ["new"]


def test_a_pause_that_has_outlasted_its_history_is_expired(page, url, emulator, saver):
    graph = line(saver, delta_state(), {"plan": says("planned"), "approve": asks("Refund?")})
    graph.invoke({"log": ["long " * 2000]}, config())
    emulator.clock.advance(DAY // 4)  # This is too soon for a renewal.
    graph.invoke({"log": []}, config())
    emulator.clock.advance(30 * DAY - DAY // 8)
    page.goto(f"{url}threads")
    expect(page.locator(".status")).to_have_text("expired")
    follow(page, "t")
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#interrupts")).to_have_text("approve expired 'Refund?'")
    with pytest.raises(DamagedThreadError):
        graph.invoke(Command(resume="yes"), config())


def test_a_fork_links_to_its_parent_on_another_page(page, embedded):
    with FoundryCheckpointSaver() as saver:
        graph = chat(saver)
        graph.invoke({"log": [0]}, config())
        first_end = graph.get_state(config()).config
        for turn in range(1, 41):
            graph.invoke({"log": [turn]}, config())
        graph.invoke({"log": ["again"]}, first_end)
    parent_id = first_end["configurable"]["checkpoint_id"]
    assert f"fork from {parent_id}, step 1" in apart(command, "history", "t", "--limit", "10")
    page.goto(address(embedded))
    follow(page, "fork from step 1")
    expect(page.locator("h1")).to_contain_text(parent_id)
    follow(page, "t")
    expect(page.locator("#tree tr", has_text=parent_id)).to_contain_text("fork to step 2")


def test_the_tree_shows_a_delta_channels_messages_and_a_tool_that_failed_beside_another(
    page, foundry_server, saver
):
    results = [
        ToolMessage("No such order.", tool_call_id="1", status="error"),
        ToolMessage("ok", tool_call_id="2"),
    ]
    graph = chat_of_messages(saver, lambda _: {"messages": results})
    graph.invoke({"messages": [HumanMessage("Refund both.")]}, config())
    page.goto(address(foundry_server))
    expect(page.locator(".said")).to_have_text(["tool error No such order.", "human Refund both.", ""])


def test_the_fork_is_the_later_branch_whichever_the_thread_is_on(page, foundry_server, saver):
    graph = chat(saver)
    graph.invoke({"log": [0]}, config())
    first_end = graph.get_state(config()).config
    graph.invoke({"log": ["original"]}, config())
    original_end = graph.get_state(config()).config
    graph.invoke({"log": ["fork"]}, first_end)
    fork = list(graph.get_state_history(config(), limit=3))[-1].config["configurable"]["checkpoint_id"]
    for _ in range(2):
        page.goto(address(foundry_server))
        expect(page.locator("#tree tr", has_text="fork from").locator("[data-row]")).to_have_text([fork])
        graph.invoke({"log": ["back"]}, original_end)


def test_a_delta_channel_of_messages_is_a_conversation_with_its_writes_a_click_away(
    page, foundry_server, saver
):
    graph = chat_of_messages(saver, lambda _: {"messages": [AIMessage("Paris.", id="a"), RemoveMessage("b")]})
    given = [HumanMessage("The capital?"), AIMessage("Lyon.", id="a"), AIMessage("Or not.", id="b")]
    graph.invoke({"messages": given}, config())
    page.goto(address(foundry_server))
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#state .message")).to_have_text(["human The capital?", "ai Paris."])
    expect(page.locator("#state")).to_contain_text("assuming the usual reducer")
    follow(page, "Show the writes")
    expect(page.locator("#deltas .field").last.locator(".message")).to_have_text(
        ["ai Paris.", "remove the message with the ID b"]
    )
    follow(page, "Show the conversation")
    expect(page.locator("#state .message")).to_have_count(2)


def test_a_message_shows_its_error_artifact_and_invalid_calls(page, foundry_server, saver):
    invalid = {"name": "refund", "args": '{"order": ', "id": "1", "error": "The JSON ends early."}
    failed = ToolMessage("No such order.", tool_call_id="2", status="error", artifact={"trace": "x-17"})
    save(saver, 0, messages=[AIMessage("", invalid_tool_calls=[invalid]), failed])
    page.goto(address(foundry_server))
    expect(page.locator(".said")).to_have_text("tool error No such order.")
    follow(page, "c0000", "#tree")
    expect(page.locator("#state .message")).to_have_text(
        [
            'ai error invalid tool call refund({"order": ) The JSON ends early.',
            "tool error No such order. artifact {'trace': 'x-17'}",
        ]
    )


def test_large_values_are_folded_and_open_whole(page, foundry_server, saver):
    text = "word " * 18_000 + "END"
    call = {"name": "write_file", "args": {"content": text}, "id": "1"}
    values = {"files": {"a": text}, "messages": [AIMessage("", tool_calls=[call])], "rows": [*range(2000)]}
    save(saver, 0, **values)
    page.goto(address(foundry_server, "checkpoint", checkpoint="c0000"))
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    for fold, end in zip(page.locator("#state .fold").all(), ["END", "END", "1999"], strict=True):
        expect(whole := fold.locator("> pre")).to_be_hidden()
        fold.locator(".link").click()
        expect(whole).to_be_visible()
        assert end in whole.text_content()


def test_many_changes_to_one_value_do_not_bury_the_others(page, foundry_server, saver):
    save(saver, 0, rows=["first"], files={}, verdict="open")
    save(saver, 1, rows=["first", *range(2000)], files={f"f{n}": n for n in range(30)}, verdict="refused")
    page.goto(address(foundry_server, "checkpoint", checkpoint="c0001"))
    expect(page.locator("#changes .name")).to_have_text(["rows[1:2001]", "files", "verdict"])
    expect(page.locator("#changes .field").nth(1)).to_contain_text("'f29': 29")
    assert len(json.loads(download(page))["changes"]) == 2031


def test_joiners_are_kept_and_controls_are_escaped(page, foundry_server, saver):
    kept = "👩\N{ZERO WIDTH JOINER}💻 می\N{ZERO WIDTH NON-JOINER}خواهم"
    text = f"{kept}\x1b\N{RIGHT-TO-LEFT OVERRIDE}"
    save(saver, 0, messages=[HumanMessage(text)], short=text, nested={text: [text]})
    page.goto(address(foundry_server, "checkpoint", checkpoint="c0000"))
    assert page.locator("#state").text_content().count(kept + r"\x1b\u202e") == 4


@pytest.fixture
def narrow(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 400, "height": 800})
    yield page
    page.set_viewport_size(size)


def test_nothing_is_past_the_edge_of_a_narrow_screen(narrow, url, foundry_server, saver, client):
    past_the_edge = (
        "all => all.filter(each => each.getBoundingClientRect().right > 400).map(each => each.innerText)"
    )
    fail_beside_a_pause(saver)
    put(client, "a-rather-long-key/" * 5)
    for path in ("threads", "requests", "", "?store=s", "rules", "responses"):
        narrow.goto(url + path)
        assert narrow.locator("main :is(td, .badge), button, a").evaluate_all(past_the_edge) == [], path
    narrow.goto(address(foundry_server))
    assert narrow.locator("main :is(td, .badge)").evaluate_all(past_the_edge) == []
    upper, lower = (each.bounding_box() for each in narrow.locator("#tree .graph i").all())
    assert upper["y"] + upper["height"] == pytest.approx(lower["y"], abs=1), "The tree's line is broken."
    follow(narrow, listed(narrow)[0], "#tree")
    assert narrow.locator("#state .values").first.bounding_box()["width"] > 300


def test_a_listing_can_be_reversed_on_a_narrow_screen(narrow, url, client):
    put(client, "a", "b")
    narrow.goto(f"{url}?store=s")
    expect(narrow.get_by_role("link", name="Created ↓")).to_be_visible(timeout=1)


def test_a_long_page_opens_with_its_tabs_in_view(narrow, url, client):
    put(client, *map(str, range(30)))
    narrow.set_viewport_size({"width": 400, "height": 600})
    narrow.goto(f"{url}requests")
    expect(narrow.locator("main")).to_be_focused()
    assert narrow.evaluate("scrollY") == 0
