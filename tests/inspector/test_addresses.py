"""Addresses, titles and access."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from foundry_emulator import Emulator
from foundry_emulator.server.app import Server
from tests.commands import EMULATOR
from tests.inspector.browsing import answer, download, events, follow, press, put, search, strike


def test_the_printed_address_opens_a_page_that_needs_nothing_else(page):
    command = [*EMULATOR, "serve", "--port", "0", "--control-token", "a+b&c=ü #"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[1] for line in process.stdout if line.startswith("Inspector"))
            with events(page, "request") as requests:
                page.goto(address)
            assert [request.url for request in requests] == [address]
            expect(page.locator("#stores")).to_contain_text("No stores yet")
            press(page, "Freeze")
            expect(page.locator("#clock")).to_contain_text("frozen")
        finally:
            process.terminate()
    press(page, "Resume")
    expect(page.get_by_role("alert")).to_have_text("The emulator does not answer.")


def test_each_view_has_its_own_title_and_fits_the_window(page, url, client):
    put(client, "a" * 128, "b")
    paths = ["", "?store=s", f"?store=s&key={'a' * 128}", "?store=s&key=b", "requests", "rules", "nowhere"]
    paths += ["threads", "responses"]
    titles = set()
    for path in paths:
        page.goto(url + path)
        titles.add(page.title())
        widths = "[...document.querySelectorAll('html, section')].map(e => e.scrollWidth - e.clientWidth)"
        assert set(page.evaluate(widths)) == {0}, path
    assert len(titles) == len(paths)


def test_the_token_is_asked_for_and_follows_links_forms_and_buttons(page, emulator, client):
    put(client, "a")
    with Server(emulator, control_token="se&cret") as server:
        refused = page.goto(f"{server.control_url}/?store=s")
        assert refused.status == 401
        assert server.environment()["IDENTITY_HEADER"] not in refused.text()
        page.get_by_label("Control token").fill("se&cret")
        strike(page, "Enter")
        search(page, "Key or tag", "a")
        follow(page, "a", "#items")
        assert download(page) == "{}"
        answer(page, "Reset", accept=True)
        expect(page.locator("h1")).to_have_text("There is no store s")


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.test"}, {"Origin": "http://other.test"}, {"Sec-Fetch-Site": "cross-site"}],
    ids=str,
)
def test_the_pages_are_behind_the_guard(page, url, headers):
    for path in ("", "requests", "rules", "threads"):
        assert "frame-ancestors 'none'" in page.request.get(url + path).headers["content-security-policy"]
        assert page.request.get(url + path, headers=headers).status == 403


def test_a_mistyped_address_gives_a_page_that_names_the_mistake(page, url, client):
    for path, status, told in [
        ("?items_page=0", 400, "items_page: .* greater than 0"),
        ("?order=up", 400, "order: .*'asc' or 'desc'"),
        ("?usr=ada", 400, "usr: is not one of .*user"),
        ("?store=s&store=t", 400, "store: is given twice"),
        ("requests?status=bad", 400, "status: must be a status such as 503"),
        ("requests?fault=typo", 400, "fault: .*'hold'"),
        ("requests?numbers=1,x", 400, "numbers"),
        ("rules?edit=7", 404, "no rule 7"),
        ("nowhere", 404, "Not Found"),
        (f"?store=s&items_page={10**30}", 200, "No item"),
        ("?store=%ff%00&key=%ed%a0%80", 200, "There is no store"),
    ]:
        assert page.goto(url + path).status == status, path
        expect(page.locator("main")).to_contain_text(re.compile(told))


def test_the_complaint_goes_once_the_emulator_answers_again(page, url):
    page.goto(url)
    with page.route("**/clock*", lambda route: route.abort()):
        press(page, "Resume")
        expect(page.get_by_role("alert")).to_have_text("The emulator does not answer.")
    expect(page.locator("#problem")).to_be_hidden()


def test_an_abandoned_edit_does_not_return_on_another_rule_of_its_number(page, url, emulator):
    emulator.fault("latency", seconds=1, required=False)
    page.goto(f"{url}rules?edit=1")
    page.get_by_label("Rule as JSON").fill("half an edit")
    page.reload()
    expect(page.get_by_label("Rule as JSON")).to_have_value("half an edit")
    with Emulator() as restarted, restarted.serve() as server:
        restarted.fault("reset", required=False)
        # A tab keeps a draft for one port, so the new server's page is given the old one's address.
        html = page.request.get(f"{server.control_url}/rules?edit=1").text()
    with page.route("**/rules?edit=1", lambda route: route.fulfill(body=html, content_type="text/html")):
        page.reload()
        assert '"reset"' in page.get_by_label("Rule as JSON").input_value()
