"""What backup_1/ holds. It stands for users' backups: add a new one for a new version, and keep this.

It was written by `python -m tests.saver.stored.backup_1`.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph.types import Command

from foundry_saver import FoundryCheckpointSaver, FoundryStore, acting_as
from foundry_saver.testing.checks.graphs import Plain, asks, line
from foundry_saver.tools.cli import app

FOLDER = Path(__file__).with_suffix("")
THREAD = {"configurable": {"thread_id": "../résumé 研究"}}
VECTORS = {"tea": [1, 0], "cocoa": [4, 3]}
INDEX = {"embed": lambda texts: [VECTORS[text] for text in texts], "dims": 2, "fields": ["text"]}
MEMORIES = [("tea", {"text": "tea"}, None, 1), ("cocoa", {"likes": "cocoa"}, ["likes"], 0.8)]
MEMORIES += [("研", {"text": "tea"}, False, None)]


def graph(saver):
    return line(saver, Plain, {"ask": asks("go?")})


def check():
    with acting_as(user_id="ada"), FoundryCheckpointSaver() as saver, FoundryStore(index=INDEX) as store:
        assert graph(saver).invoke(Command(resume="yes"), THREAD)["log"] == ["hello", "yes"]
        found = store.search(("notes",), query="tea")
        assert [(each.key, each.value, each.score) for each in found] == [
            (key, value, score) for key, value, _, score in MEMORIES
        ]
        assert store.reindex(force=True) == 2


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["AGENTSERVER_STATE_ROOT"]:
        with acting_as(user_id="ada"), FoundryCheckpointSaver() as saver, FoundryStore(index=INDEX) as store:
            graph(saver).invoke({"log": ["hello"]}, THREAD, durability="sync")
            for key, value, fields, _ in MEMORIES:
                store.put(("notes",), key, value, fields)
        app(["export", "--all", str(FOLDER), "--user", "ada"])
