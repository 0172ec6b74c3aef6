"""What the tests do to a page, and to the store behind it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from foundry_emulator import run_blocking


def put(client, *keys, **fields):
    for key in keys:
        run_blocking(client.put(key, **fields))


@contextmanager
def held(emulator, write):
    """Run `write` in a thread, and hold its first request until the block ends."""
    with ThreadPoolExecutor(1) as thread, emulator.fault("hold", nth=1) as rule:
        done = thread.submit(write)
        rule.wait(60)
        yield
    done.result()


@contextmanager
def events(page, name):
    seen = []

    def keep(event):
        seen.append(event)

    page.on(name, keep)
    try:
        yield seen
    finally:
        page.remove_listener(name, keep)


def follow(page, name, within="body", exact=True):
    with page.expect_navigation():
        page.locator(within).get_by_role("link", name=name, exact=exact).first.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def strike(page, key):
    """Press a key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def search(page, label, text):
    page.get_by_role("search").get_by_label(label).fill(text)
    strike(page, "Enter")


def answer(page, button, *, accept):
    """Press a button, and return the question that it asks."""
    questions = []

    def reply(dialog):
        questions.append(dialog.message)
        (dialog.accept if accept else dialog.dismiss)()

    page.once("dialog", reply)
    with page.expect_event("dialog"):
        press(page, button)
    page.evaluate("queue")  # This waits until every control has been answered.
    return questions[0]


def keys(page, row="tr"):
    return page.locator(f"main {row} .key").all_text_contents()


def download(page, name="Download"):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).first.click()
    if not (path := started.value.path()).exists():  # Firefox saves it under the name that the page gave.
        path = path.with_name(started.value.suggested_filename).rename(path)
    return path.read_text(encoding="utf-8")
