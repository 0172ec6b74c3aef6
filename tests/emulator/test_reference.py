"""The reference pages leave nothing out."""

import re
from pathlib import Path
from typing import get_args

import foundry_emulator
from foundry_emulator import PROFILES, Profile
from foundry_emulator.faults.spec import Effect, Fault
from foundry_emulator.hosting.environment import agent_environment
from foundry_emulator.server.control import Controls
from foundry_emulator.service.calls import OPERATIONS
from foundry_emulator.storage.schema import metadata

DOCS = Path(__file__).parents[2] / "docs"


def missing(page, names):
    text = (DOCS / page).read_text()
    return [name for name in names if not re.search(rf"`{re.escape(name)}(?![\w/])", text)]


def test_every_export_and_table_is_named():
    assert missing("architecture.md", missing("emulator.md", foundry_emulator.__all__)) == []
    assert missing("format.md", metadata.tables) == []


def test_every_variable_operation_and_profile_is_named(foundry_server):
    variables = agent_environment({}, foundry_server.environment(), 1)
    assert missing("emulator.md", [*variables, *OPERATIONS, *PROFILES]) == []


def test_every_setting_has_a_standing():
    assert missing("fidelity.md", Profile.model_fields) == []


def test_every_effect_field_and_control_is_named(emulator):
    controls = Controls(emulator, dict)
    pages = {route.path for route in controls.inspector.routes()}
    routes = [f"{route.method} {route.path}" for route in controls.routes() if route.path not in pages]
    fields = Fault.model_fields.keys() - {"effect", "required"}
    assert missing("faults.md", [*get_args(Effect), *fields, *routes]) == []
    assert missing("guides/testing.md", ["required"]) == []
