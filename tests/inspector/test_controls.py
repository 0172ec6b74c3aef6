"""The clock, fault rules, reset and the journal."""

import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest
from playwright.sync_api import expect

from foundry_emulator import Emulator, Profile, embedded_database, run_blocking
from foundry_emulator.clock import LATEST, MANUAL_START
from foundry_emulator.faults.spec import Effect
from tests.commands import run
from tests.emulator.client import Client, Responses
from tests.inspector.browsing import answer, follow, keys, press, put, search, strike


@pytest.fixture
def client_of_file(embedded):
    """The server holds one item, which lasts a day."""
    client = Client.of(embedded.emulator)
    run_blocking(client.create_store(item_ttl_seconds=86_400))
    put(client, "a")
    return client


def test_the_clocks_controls(page, url, emulator):
    page.goto(url)
    time = page.locator("#clock time")
    press(page, "+1 d")
    expect(time).to_have_text("2026-01-02 00:00:00 UTC")
    page.get_by_label("Time in UTC").fill("2026-01-01T00:00:07")
    press(page, "Set")
    expect(time).to_have_text("2026-01-01 00:00:07 UTC")
    assert emulator.clock.now() == MANUAL_START + 7
    press(page, "Resume")
    expect(page.locator("#clock")).to_contain_text("running")
    expect(time).not_to_have_text(time.text_content())
    press(page, "Freeze")
    expect(page.locator("#clock")).to_contain_text("frozen")
    assert emulator.clock.frozen


def test_no_click_is_lost_and_the_focus_stays(page, url, emulator):
    page.goto(url)
    page.evaluate("window.loadedOnce = true")
    button = page.get_by_role("button", name="+1 s")
    button.click(click_count=5)
    for _ in range(5):
        page.keyboard.press("Enter")
    expect(page.locator("#clock time")).to_have_text("2026-01-01 00:00:10 UTC")
    expect(button).to_be_focused()
    assert emulator.clock.now() == MANUAL_START + 10
    assert page.evaluate("window.loadedOnce")


def test_a_running_clock_stops_at_the_end_of_9999(page, url, emulator, client):
    emulator.clock.resume()
    emulator.clock.set(LATEST)
    put(client, "a")
    assert page.goto(f"{url}?store=s").status == 200
    expect(page.locator("#warnings")).to_contain_text("end of the year 9999")
    press(page, "+1 s")
    expect(page.get_by_role("alert")).to_contain_text("from 1970 to 9999")
    press(page, "\N{MINUS SIGN}1 min")
    expect(page.locator("#warnings")).to_be_empty()


def test_the_clock_names_the_file_and_asks_before_items_expire(page, tmp_path):
    with Emulator(tmp_path / "own.db") as emulator, emulator.serve() as server:
        client = Client.of(emulator)
        run_blocking(client.create_store(item_ttl_seconds=86_400))
        put(client, "a")
        page.goto(f"{server.control_url}/?store=s")
        press(page, "+1 h")  # Nothing expires, so nothing is asked.
        expect(page.locator("#warnings")).to_contain_text("60 minutes ahead of real time")
        assert f"1 item in {tmp_path / 'own.db'} will have expired" in answer(page, "+1 d", accept=False)
        assert run_blocking(client.get("a")).status_code == 200

        answer(page, "+1 d", accept=True)
        expect(page.locator("#warnings")).to_contain_text("a program that opens the file itself still reads")
        press(page, "Set the clock back to real time")
        expect(page.locator("#warnings")).to_be_empty()
        expect(page.locator("#clock")).to_be_focused()
        assert run_blocking(client.get("a")).status_code == 200


def test_the_embedded_databases_clock_has_no_controls(page, embedded):
    page.goto(embedded.control_url)
    expect(page.locator("#clock")).to_contain_text("real time")
    expect(page.locator("#clock button")).to_have_count(0)


def test_a_countdown_follows_a_clock_that_is_moved_from_elsewhere_or_runs(page, url, emulator, client):
    put(client, "a")
    page.goto(f"{url}?store=s")
    expires = page.locator("tbody td").last
    expect(expires).to_have_text("in 60 minutes")
    emulator.clock.advance(3600 - 100)
    expect(expires).to_have_text("in 100 seconds")
    emulator.clock.resume()
    page.reload()
    expect(expires).not_to_have_text(expires.text_content())


def test_a_refresh_leaves_the_focus_on_its_row(page, url, client):
    put(client, "a", "b")
    page.goto(f"{url}requests")
    page.locator("[data-row]").first.focus()
    put(client, "c")
    expect(page.locator("main .key").first).to_have_text("c")
    expect(page.locator(":focus .key")).to_have_text("b")


def test_a_cancelled_edit_is_forgotten(page, url, emulator):
    emulator.fault("hold", required=False)
    page.goto(f"{url}rules")
    follow(page, "Edit")
    rule = page.get_by_label("Rule as JSON")
    written = rule.input_value()
    for cancel in (lambda: follow(page, "Cancel"), lambda: strike(page, "Escape")):
        rule.fill("cancelled")
        cancel()
        follow(page, "Edit")
        expect(rule).to_have_value(written)


def test_a_replaced_hold_releases_only_what_the_new_rule_does_not_match(page, url, emulator, client):
    first = emulator.fault("hold")
    with ThreadPoolExecutor(2) as threads:
        kept, freed = (threads.submit(put, client, key) for key in ("kept", "freed"))
        page.goto(f"{url}rules?edit={first.number}")
        expect(page.locator("tr.waiting")).to_have_count(2)
        page.get_by_label("Rule as JSON").fill('{"effect": "hold", "key": "kept", "nth": 5}')
        press(page, f"Replace rule {first.number}")
        freed.result()
        expect(page.locator("tr.waiting .key")).to_have_text(["kept"])
        press(page, "Disarm and release")
        kept.result()


def test_a_conversations_link_shows_that_conversation_alone(page, url, emulator):
    responses = Responses(Client.of(emulator))
    for number in (1, 10):
        run_blocking(responses.create(f"r{number}", conversation=f"conv_{number}"))
    page.goto(f"{url}responses?id=r1")
    follow(page, "conv_1")
    expect(page.locator("[data-row]")).to_have_text(["r1"])
    follow(page, "Show all conversations")
    expect(page.locator("[data-row]")).to_have_count(2)


@pytest.mark.foundry(profile=Profile(response_ttl_seconds=60))
def test_responses_count_as_stored_data(page, url, emulator):
    run_blocking(Responses(Client.of(emulator)).create("r"))
    page.goto(url)
    assert "(0 stores, 1 response)" in answer(page, "Reset", accept=False)
    assert "1 response in this server's memory will have expired" in answer(page, "+1 h", accept=True)
    expect(page.locator("#warnings")).to_contain_text("1 response in memory has expired")


def test_reset_and_a_rule_that_deletes_name_the_file_and_ask(page, embedded, client_of_file):
    server, client = embedded, client_of_file
    page.goto(f"{server.control_url}/rules")
    page.get_by_label("Example rule").select_option(label="vanish")
    assert str(embedded_database()) in answer(page, "Arm", accept=False)
    assert f"{embedded_database()} (1 store, 1 item)" in answer(page, "Reset", accept=False)
    assert run_blocking(client.get("a")).status_code == 200
    answer(page, "Reset", accept=True)
    assert run_blocking(client.store("GET")).status_code == 404


def test_the_page_says_what_bypasses_it_and_its_lines_bring_the_saver_in(page, embedded):
    server = embedded
    rule = server.emulator.fault("latency", seconds=0)
    page.goto(f"{server.control_url}/rules")
    expect(page.locator("#server summary")).to_contain_text("The no-argument saver bypasses the clock")
    page.get_by_text("Lines to export").click()
    script = "import foundry_saver as f; f.FoundryCheckpointSaver(require_user=False).delete_thread('1')"
    exports = page.locator("#server pre").inner_text()
    done = run("sh", "-c", f"{exports}\n{shlex.join([sys.executable, '-c', script])}")
    assert done.returncode == 0, done.stderr
    assert rule.fired
    expect(page.locator(".rule")).to_contain_text(f"fired {rule.fired}")


def test_a_rule_is_corrected_armed_edited_and_disarmed(page, url, emulator, client):
    page.goto(f"{url}rules")
    rule = page.get_by_label("Rule as JSON")
    rule.fill('{"effect": "status"}')
    press(page, "Arm")
    expect(page.get_by_role("alert")).to_contain_text("status: is required")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.get_by_role("alert")).to_be_hidden()
    rule.fill('{"effect": "status", "status": 429}')
    press(page, "Arm")
    follow(page, "Edit")
    expect(rule).to_have_value('{"effect": "status", "status": 429}')

    rule.fill('{"effect": "status", "status": 5}')
    press(page, "Replace rule 1")
    expect(page.get_by_role("alert")).to_be_visible()
    assert run_blocking(client.put("a")).status_code == 429
    rule.fill('{"effect": "status", "status": 500}')
    press(page, "Replace rule 1")
    expect(page.locator(".rule")).to_have_count(2)
    assert run_blocking(client.put("a")).status_code == 500

    press(page, "Disarm")
    expect(page.locator(".rule :focus")).to_have_text("Disarmed")
    assert run_blocking(client.put("a")).status_code == 201


def test_arming_twice_arms_the_chosen_rule_once(page, url, emulator):
    page.goto(f"{url}rules")
    page.get_by_label("Example rule").select_option(label="latency")
    press(page, "Arm")
    expect(page.locator(".rule")).to_have_count(1)
    assert "Rule 1 is the same" in answer(page, "Arm", accept=False)
    assert [rule.fault.effect for rule in emulator.rules] == ["latency"]
    emulator.reset()


def test_a_half_typed_rule_outlasts_buttons_and_links(page, url):
    page.goto(f"{url}rules")
    page.get_by_label("Rule as JSON").fill('{"effect": "ho')
    press(page, "+1 s")
    expect(page.locator("#clock time")).to_contain_text("00:00:01")
    expect(page.get_by_label("Rule as JSON")).to_have_value('{"effect": "ho')
    follow(page, "Stores")
    follow(page, "Fault rules")
    expect(page.get_by_label("Rule as JSON")).to_have_value('{"effect": "ho')


def test_each_effect_has_an_example_that_can_be_armed(page, url, emulator):
    page.goto(f"{url}rules")
    for effect in get_args(Effect):
        page.get_by_label("Example rule").select_option(label=effect)
        answer(page, "Arm", accept=True) if effect == "vanish" else press(page, "Arm")
    expect(page.locator(".rule .badge")).to_have_text(list(get_args(Effect)))
    emulator.reset()


def test_requests_are_marked_and_filtered(page, url, emulator, client):
    emulator.fault("lose_reply", key="unlucky")
    with pytest.raises(Exception, match="reset"):
        put(client, "lucky", "unlucky")
    run_blocking(client.get("absent"))
    run_blocking(client.sending({"x-ms-user-id": "ada"}).get("hers", store="Sales"))
    put(client, "k" * 129)

    page.goto(f"{url}requests")
    marks = page.locator(".timeline i").evaluate_all("marks => marks.map(mark => mark.className)")
    assert marks == ["ok", "ok", "fault", "bad", "bad", "bad"]
    expect(page.locator("tbody tr").first).to_contain_text("key: must have 1 to 128")
    for query, expected in {
        "status=404": ["hers", "absent"],
        "status=4XX&store=s": ["absent"],
        "stores_like=sale%20": ["hers"],
        "user=Ada": ["hers"],
        "keys_like=LUCKY": ["unlucky", "lucky"],
        "fault=any": ["unlucky"],
        "fault=hold": [],
    }.items():
        page.goto(f"{url}requests?{query}")
        assert keys(page) == expected, query

    page.get_by_label("Fault").select_option("lose_reply")
    search(page, "Status", "201")
    page.locator("[data-row]").focus()
    strike(page, "Enter")
    expect(page.locator("h1")).to_have_text("unlucky")
    strike(page, "Escape")
    expect(page.get_by_label("Fault")).to_have_value("lose_reply")
    expect(page.locator(":focus")).to_contain_text("unlucky")
