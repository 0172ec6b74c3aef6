"""A checkpoint's state, which is untrusted and may be large."""

import json
import pickle
import sys
from base64 import b64encode

import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from playwright.sync_api import expect

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import Plain, line
from foundry_saver.tools.inspection.values import Instance, Opaque
from foundry_saver.tools.pages.values import block_of
from tests.inspector.browsing import download, follow, put
from tests.inspector.threads import address, listed, save
from tests.saver import stored_threads as stored
from tests.saver.stored_threads import config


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


def test_3000_japanese_messages_are_laid_out_only_where_they_are_seen(page, foundry_server, saver):
    messages = [
        HumanMessage(f"{number} こんにちは、世界。注文を確認してください🙂🎉" * 4) for number in range(3000)
    ]
    save(saver, 0, 1, messages=messages)
    page.goto(address(foundry_server, "checkpoint", checkpoint="c0001"))
    expect(page.locator("#state .message").last).to_contain_text("2999 こんにちは")
    laid_out = "all => all.filter(each => each.checkVisibility({contentVisibilityAuto: true})).length"
    assert page.locator("#state .message pre").evaluate_all(laid_out) < 300


def state(page, server, saver, **values):
    save(saver, 0, **values)
    page.goto(address(server, "checkpoint", checkpoint="c0000"))
    return page.locator("#state")


def test_nothing_that_looks_like_a_message_or_rides_on_one_is_lost(page, foundry_server, saver):
    cited = {"type": "text", "text": "It rains.", "citations": [{"url": "weather.test"}]}
    messages = [
        AIMessage("", additional_kwargs={"refusal": "I cannot help."}),
        AIMessage([cited], response_metadata={"finish_reason": "length"}),
    ]
    shown = state(
        page,
        foundry_server,
        saver,
        event={"type": "tool", "content": "drill", "price": 59},
        messages=messages,
    )
    expect(shown.locator(".field").first).to_contain_text("{'type': 'tool', 'content': 'drill', 'price': 59}")
    expect(shown.locator(".piece").first).to_have_text("refusal I cannot help.", use_inner_text=True)
    for hidden in ("weather.test", "'finish_reason': 'length'"):
        expect(shown.locator(".message details").last).to_contain_text(hidden)


def test_a_value_is_cut_only_at_the_limit_and_an_image_hides_nothing(page, foundry_server, saver):
    image = {"type": "image", "base64": "A" * 200_000}
    shown = state(
        page,
        foundry_server,
        saver,
        rows=[{"id": number, "ok": True} for number in range(1000)],
        messages=[HumanMessage([image, {"type": "text", "text": "What is this?"}])],
        upload=image | {"caption": "A kettle."},
    )
    rows, message, upload = shown.locator(".field").all()
    expect(rows).to_contain_text("{'id': 999, 'ok': True}")
    expect(rows.locator(".cut")).to_have_count(0)
    for field, after in ((message, "What is this?"), (upload, "A kettle.")):
        expect(field).to_contain_text(after)
        expect(field).to_contain_text("shown in part")


def test_a_file_keeps_its_lines(page, foundry_server, saver):
    shown = state(page, foundry_server, saver, files={"/a.py": {"content": "if a:\r\n\tb()\n"}})
    assert "\nif a:\n\tb()\n" in shown.inner_text()


def test_hebrew_around_a_latin_word_reads_from_right_to_left(page, url, foundry_server, saver, client):
    text = "שלום iPhone תודה"
    first_word_is_rightmost = """main => {
      const walker = document.createTreeWalker(main, NodeFilter.SHOW_TEXT), found = [];
      for (let node; (node = walker.nextNode()); ) {
        const [first, last] = ["שלום", "תודה"].map((word) => node.data.indexOf(word));
        if (first < 0) continue;
        const [a, b] = [first, last].map((at) => {
          const range = new Range();
          range.setStart(node, at);
          range.setEnd(node, at + 4);
          return range.getBoundingClientRect().left;
        });
        found.push(a > b);
      }
      return found;
    }"""
    shown = state(
        page, foundry_server, saver, messages=[HumanMessage(text)], short=text, nested={"query": text}
    )
    assert shown.evaluate(first_word_is_rightmost) == [True] * 3
    put(client, text, value={"query": text}, tags={"query": text})
    page.goto(f"{url}?store=s&key={text}")
    assert set(page.locator("main").evaluate(first_word_is_rightmost)) == {True}


def test_a_failed_task_leads_the_page(page, foundry_server, saver):
    with pytest.raises(ZeroDivisionError):
        line(saver, Plain, {"pay": lambda _: 1 / 0}).invoke({"log": []}, config())
    page.goto(address(foundry_server))
    expect(page.locator("#tree tbody tr").first).to_contain_text("→ pay failed")
    follow(page, listed(page)[0], "#tree")
    expect(page.locator("#errors")).to_contain_text('pay failed "ZeroDivisionError')
    expect(page.locator("#errors")).to_be_in_viewport()


FIELDS = st.sampled_from(["content", "type", "text", "role", "name", "tool_calls", "args"])
VALUES = st.recursive(
    st.none() | st.floats() | st.binary() | FIELDS | st.builds(Opaque, st.text()),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(FIELDS | st.integers(), inner)
        | st.fixed_dictionaries({"role": FIELDS, "content": inner}, optional={"name": inner})
        | st.builds(
            Instance,
            st.just("langchain_core.messages.ai.AIMessage"),
            inner | st.fixed_dictionaries({"type": FIELDS, "content": inner, "tool_calls": inner}),
        )
    ),
    max_leaves=12,
)


@given(VALUES)
def test_any_value_becomes_text(value):
    block = block_of(value, 1000)
    assert block.role or block.pieces
    assert all(
        isinstance(text, str) for text in (block.role, block.name, *(piece.text for piece in block.pieces))
    )
