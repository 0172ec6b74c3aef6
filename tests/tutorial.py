"""Follows the tutorial in an empty folder. `tox -e wheel` runs this with only the wheel installed."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs/tutorial.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


def output_of(*command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {"PATH": path, "HOME": folder, "PYTHONPATH": str(TESTS / "offline")}
    return subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tutorial.py").write_text(blocks("python"))
        printed = output_of(sys.executable, "tutorial.py", folder=folder)
        assert printed == blocks("text"), printed
        shown = output_of("sh", "-ec", blocks("sh"), folder=folder)
        assert all(text in shown for text in ("order-17", "'shipped'", "Healthy")), shown
    print("The tutorial does what it says.")
