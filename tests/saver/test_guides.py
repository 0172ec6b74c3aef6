"""The guides to operating and moving threads, followed as they are printed."""

import shlex
import sys

from foundry_saver import FoundryCheckpointSaver
from tests.commands import code_blocks, run
from tests.saver.stored_threads import command, config, listed, report
from tests.saver.tools.cli.test_erasure import named_for


def run_python(guide, folder):
    (code,) = code_blocks(guide, "python")
    result = run(sys.executable, "-c", code, cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_operating(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python("operate", tmp_path)
    for line in "".join(code_blocks("operate", "sh")).splitlines():
        command(*shlex.split(line)[1:])
    assert listed("--user", "alice") == {}
    for place in ([], ["--database", "restored.db"]):
        assert list(listed("--user", "bob", *place)) == [named_for("bob", "support")]
        assert len(report("memories", "--user", "bob", *place)["memories"]) == 1
    with FoundryCheckpointSaver() as saver:
        imported = saver.get(config("bug-17"))
    assert imported["channel_values"]["__root__"] == ["I am alice", "ok"]


def test_moving(tmp_path):
    assert run_python("moving", tmp_path) == "1 1\n"
    assert listed("--user", "alice")["chat"]["checkpoints"] == 6
