"""A conversation on the stock Responses host goes on, whatever has become of the checkpoint that it pins."""

import shutil
from pathlib import Path

import pytest

from examples.approval_agent.client import respond
from examples.approval_agent.host import Host
from tests.commands import SAVER, armed, code_blocks, run

PINS = "langchain_azure_ai.agents.hosting/responses/*"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "main.py").write_text(code_blocks("hosted-agent", "py")[0])
    with Host(folder, {}, shutil.copy(Path(__file__).with_name("agents") / "long_turns.py", folder)) as host:
        yield host


def conversation_of(client):
    conversation = client.conversations.create().id
    return lambda text: respond(client, input=text, conversation=conversation).output_text


def test_a_pin_that_the_host_failed_to_move_is_not_pruned(host):
    with host.openai("alice") as alice:
        say = conversation_of(alice)
        say("one")
        refusing = {"effect": "status", "status": 403, "operation": "put_item", "store": PINS}
        with armed(host, refusing), pytest.raises(RuntimeError, match="failed"):
            say("failed")
        assert say("two") == "You said: one, two"
        assert say("three") == "You said: one, two, three"


def test_a_conversation_goes_on_from_a_backup_that_lacks_its_pin(host, tmp_path):
    def command(*arguments):
        result = run(*SAVER, *arguments, "--database", host.database, "--user", "bob", "--yes")
        assert result.returncode == 0, result.stdout + result.stderr

    with host.openai("bob") as bob:
        say = conversation_of(bob)
        say("one")
        command("export", "--all", tmp_path / "backup")
        say("lost")
        command("delete", "--all", "--match", "*")  # Without a filter, the conversation would go too.
        command("import", tmp_path / "backup")
        assert say("two") == "You said: one, two"
