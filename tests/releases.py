"""Some tests need an earlier release of this saver or of langchain-azure-ai's, and skip without it."""

import importlib
import io
import os
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import pytest

# The manual lists what this version does differently.
IS_OLDEST_LANGGRAPH = version("langgraph") == "1.2.11"
IS_LANGGRAPH_1_2 = version("langgraph").startswith("1.2.")


def released_saver(commit, folder):
    """Import `foundry_saver` as it was at a commit, under another name. It is unpacked into `folder`."""
    name = f"foundry_saver_{commit}"
    command = ["git", "archive", f"--prefix={name}/", f"{commit}:saver/foundry_saver"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has the released commit, {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    sys.modules[f"{name}.client.embedded"] = Mock()  # It would need the released emulator.
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module(name)


def with_published(version):
    """Return the variable that gives a subprocess this version of langchain-azure-ai."""
    folder = Path(sys.prefix, "published", version)
    if not folder.is_dir() and "TOX_ENV_NAME" not in os.environ:
        pytest.skip(f"needs langchain-azure-ai {version}, which tox installs: run scripts/test")
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])}
