import os
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest


def test_a_pinned_tox_environment_has_its_pins():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    group = os.environ.get("TOX_ENV_NAME", "").rpartition("-")[2]
    if group not in ("oldest", "pinned"):
        pytest.skip("this environment pins nothing")
    pins = dict(pin.split("==") for pin in project["dependency-groups"][group])
    assert {name: version(name) for name in pins} == pins
