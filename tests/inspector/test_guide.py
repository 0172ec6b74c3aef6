"""docs/guides/wrong-resume.md, followed as it is written."""

import re
import shlex
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.commands import run
from tests.inspector.browsing import follow, press

GUIDE = Path(__file__).parents[2] / "docs/guides/wrong-resume.md"


def test_the_guide_makes_a_wrong_resume_and_finds_its_cause(page, embedded):
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL))
    page.goto(embedded.control_url)
    follow(page, "Fault rules")
    page.get_by_label("Rule as JSON").fill(blocks["json"])
    press(page, "Arm")
    expect(page.locator(".rule")).to_have_count(1)
    exports = page.locator("#server pre").text_content()
    done = run("sh", "-c", f"{exports}\n{shlex.join([sys.executable, '-c', blocks['python']])}")
    assert done.returncode == 0, done.stderr

    follow(page, "Threads")
    follow(page, "kettle")
    expect(page.locator("#tree tr", has_text="latest")).to_contain_text("ai Refunded.")
    expect(page.locator(".card.bad")).to_contain_text(re.compile("Step (0|-1)"))
    expect(page.locator(".why .badge")).to_have_text("backfill")
    follow(page, "See the requests")
    expect(page.locator("tr.faulted")).to_contain_text("backfill")
