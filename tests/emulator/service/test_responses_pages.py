"""Responses in the inspector."""

import html
import json
import re

import aiohttp
import pytest

from tests.emulator.client import Responses, ok


@pytest.fixture
def visit(foundry_server):
    async def visit(address="/_emulator/responses", status=200, **query):
        url = foundry_server.control_url.removesuffix("/_emulator") + address
        async with aiohttp.request("GET", url, params=query) as reply:
            assert reply.status == status
            return await reply.text()

    return visit


def links(page):
    """The address of each name on a page."""
    found = re.findall(r'<a class="name"[^>]* href="([^"]*)">([^<]*)</a>', page)
    return {html.unescape(name): html.unescape(address) for address, name in found}


async def test_the_list_is_newest_first_in_pages_and_can_be_filtered(visit, client):
    assert "No responses yet" in await visit()
    for number in range(51):
        ok(await Responses(client).create(f"r{number}", status="completed"))
    ok(await Responses(client.sending({"x-ms-user-id": "Ann"})).create("own", conversation="Shopping"))
    assert list(links(await visit()))[:2] == ["own", "r50"]
    assert list(links(await visit(page=2))) == ["r1", "r0"]
    for query in ({"user": " ann"}, {"ids_like": "shop"}, {"ids_like": "OWN"}):
        assert list(links(await visit(**query))) == ["own"]
    assert "No response matches" in await visit(user="bob")


async def test_a_response_shows_its_items_as_text_and_leads_to_the_one_before(visit, client, emulator):
    ann, name = Responses(client.sending({"x-ms-user-id": "ann"})), "<b>&id=1"
    await ann.create(name, ["<i>question"], ["answer"], status="<u>")
    second = ok(await ann.create("second", ["more"], history=["answer"], previous_response_id=name))
    emulator.journal.clear()

    listing = await visit()
    page = await visit(address := links(listing)["second"])
    assert "text of answer" in page and "text of more" in page
    assert json.loads(await visit(f"{address}&download=1")) == second
    first = await visit(links(page)[name])
    assert "text of &lt;i&gt;question" in first
    assert not re.search("<b>&|<i>q|<u>", listing + page + first)
    assert "has no response" in await visit(status=404, id="second", user="bob")
    assert len(emulator.journal) == 0


async def test_a_conversations_link_keeps_apart_users_whose_names_differ_in_case(visit, client):
    for user in ("ann", "Ann"):
        ok(await Responses(client.sending({"x-ms-user-id": user})).create(f"of {user}", conversation="c"))
    page = await visit(id="of ann", user="ann")
    assert list(links(await visit(links(page)["c"]))) == ["of ann"]
