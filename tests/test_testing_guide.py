"""The testing guide is followed as it is printed, and its tests catch the mistake that it names."""

import os
import re
import sys
from pathlib import Path

from tests.commands import code_blocks, run

MAIN, *TESTS = code_blocks("testing", "python")


def test_the_guide(tmp_path, monkeypatch, state_root):
    def failures(main, *options):
        Path("main.py").write_text(main)
        printed = run(sys.executable, "-B", "-m", "pytest", *options).stdout
        assert re.search(r"^=+ \d.* (passed|failed)", printed, re.MULTILINE), printed
        return re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", printed, re.MULTILINE), printed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("main.py").write_text(MAIN)
    Path("test_main.py").write_text("\n".join(TESTS))
    exported = run("sh", "-ec", *code_blocks("testing", "sh"))
    assert exported.returncode == 0, exported.stderr
    state_root.rename(tmp_path / "elsewhere")

    failed, printed = failures(MAIN)
    assert failed == [], printed

    renamed = MAIN.replace("approve,", "ask,").replace('"approve"', '"ask"').replace("def approve", "def ask")
    failed, printed = failures(renamed, "-k", "old_thread")
    assert failed == ["test_an_old_thread_resumes"]
    assert "assert None == 'paid'" in printed
    assert not state_root.exists()
