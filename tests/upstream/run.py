"""Run LangGraph's own tests on this saver and store: `scripts/test -e upstream`.

The tests are unpacked from the source package of the installed LangGraph, into a temporary folder.
Arguments go to pytest.
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent


def unpack_tests(folder):
    """Return the folder that holds LangGraph's `tests`. It lacks the source, so the installed one is used."""
    download = ["download", "--quiet", "--no-deps", "--no-binary", "langgraph", "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", *download, f"langgraph=={version('langgraph')}"], check=True)
    [archive] = folder.glob("*.tar.gz")
    with tarfile.open(archive) as files:
        files.extractall(folder, [each for each in files if "/tests/" in each.name], filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = unpack_tests(Path(folder))
        # The other files have no test that takes a saver or a store, and import more packages.
        files = [
            each.relative_to(root)
            for each in sorted(root.glob("tests/test_*.py"))
            if re.search(r"sync_(checkpointer|store)\b", each.read_text(encoding="utf-8"))
        ]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parent / "offline"])),
            "NO_DOCKER": "true",
            "LANGSMITH_TRACING": "false",
        }
        options = ["-p", "foundry_fixtures", "--snapshot-warn-unused", "-q", "--tb=short", "-rfEsx"]
        command = [sys.executable, "-m", "pytest", *options, *files, *sys.argv[1:]]
        return subprocess.run(command, cwd=root, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
