"""What `probe` and `check` say of their target. No test here opens a connection."""

from datetime import UTC, datetime
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock
from urllib.error import URLError

import pytest

from foundry_emulator import Report

PROJECT = "https://contoso.services.ai.azure.com/api/projects/shop"


@pytest.mark.parametrize(
    ("endpoint", "health", "kind"),
    [
        (PROJECT, URLError("404"), "hosted Foundry"),
        (PROJECT, BytesIO(b'{"status": "ok", "seed": 3}'), "emulator server"),
        ("https://azure.com.example/api/projects/shop", BytesIO(b"<html>"), "other server"),
        ("https://proxy.example/api/projects/shop", BytesIO(b"[]"), "other server"),
    ],
)
def test_the_kind_of_target(monkeypatch, endpoint, health, kind):
    monkeypatch.setattr("foundry_emulator.tools.probe.report.urlopen", Mock(side_effect=[health]))
    assert Report.about(endpoint).kind == kind


@pytest.mark.parametrize(
    ("configured", "is_ignored"),
    [("", False), (f"{PROJECT}/storage/", False), (f"{PROJECT}2", True), ("not a URL", True)],
)
def test_a_project_in_the_environment_that_is_not_used_is_mentioned(monkeypatch, configured, is_ignored):
    monkeypatch.setenv("FOUNDRY_PROJECT_ENDPOINT", configured)
    assert ("is not used" in Report("hosted Foundry", PROJECT).first_line()) == is_ignored


def test_the_facts_have_the_date_and_the_versions_that_are_installed():
    before = datetime.now(UTC).replace(microsecond=0)
    facts = Report("emulator in memory", seed=4).facts(["pytest", "not-installed"])
    assert before <= datetime.fromisoformat(facts["date"]) <= datetime.now(UTC)
    assert facts["versions"]["pytest"] == version("pytest")
    assert "not-installed" not in facts["versions"]


@pytest.mark.parametrize(
    "private",
    [
        f"{PROJECT}/storage?sig=1",
        "contoso.services.ai.azure.com",
        "Contoso",
        "shop",
        "ada@example.com",
        "Bearer abc.def",
        "eyJhbGciOi.eyJzdWIi.c2ln",
        "192.0.2.7",
        "0F8FAD5B-D9CB-469F-A165-70867728950E",
        "call-7",
        str(Path.home()),
    ],
    ids=lambda private: "home" if private == str(Path.home()) else private,
)
def test_what_is_private_is_redacted_and_the_rest_is_kept(private):
    redacted = Report("hosted Foundry", PROJECT).redact(f"403 for {private} in the workshop", "call-7")
    assert redacted == "403 for [redacted] in the workshop"
