"""The manual's examples run, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

import foundry_emulator
import foundry_saver
from tests.commands import run

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*/README.md")]
# The tutorial and the other guides have tests of their own.
RUN_HERE = [page for page in PAGES if page.parent.name != "guides" and page.name != "tutorial.md"]
RUN_HERE += [ROOT / "docs/guides/long-threads.md", ROOT / "docs/guides/deploy.md"]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples, RUN_HERE)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    (script := tmp_path / "test_example.py").write_text(code := examples(page))
    runner = ["-m", "pytest"] if "def test_" in code else []
    done = run(sys.executable, *runner, script, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_resolve(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_page_of_flags_is_what_the_commands_say():
    generated = run(sys.executable, ROOT / "scripts/flags.py").stdout
    assert generated == (ROOT / "docs/flags.md").read_text(), "Run python scripts/flags.py > docs/flags.md"


@pytest.mark.parametrize("package", [foundry_emulator, foundry_saver])
def test_every_exported_name_is_in_the_manual(package):
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in package.__all__ if not re.search(rf"`(\w+\.)?{name}\b", manual)] == []
