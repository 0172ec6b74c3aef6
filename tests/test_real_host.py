"""The example agent under `run --agent`, killed between each question and its answer."""

import os
import signal
import sys
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

from examples.approval_agent.client import answer, approve, ask, edit, reject, respond
from examples.approval_agent.host import SCRIPTED_MODEL, Host
from foundry_emulator import Emulator
from foundry_saver import FoundryCheckpointSaver, acting_as
from foundry_saver.saver import DEFAULT_PREFIX
from tests.commands import armed, run, wait_for_last_write

WIRES = ("json", "sse")
FAULTS = {
    "timeout": {"effect": "status", "status": 408},
    "throttling": {"effect": "status", "status": 429, "retry_after_seconds": 0},
    "error-after-commit": {"effect": "status", "status": 503, "after_commit": True},
    "reset": {"effect": "reset"},
    "cut-body": {"effect": "cut_body"},
    "lost-reply": {"effect": "lose_reply"},
}
each_wire = pytest.mark.parametrize("wire", WIRES)


@contextmanager
def failing(host, fault):
    """The saver's first two reads and writes fail, and so does its every third request after that."""
    triggers = [{"operation": kind, "first": 2} for kind in ("read", "write")]
    triggers += [{"operation": ["read", "write"], "nth": nth} for nth in range(3, 200, 3)]
    rules = [{**FAULTS[fault], **trigger, "store": f"{DEFAULT_PREFIX}/*"} for trigger in triggers]
    with armed(host, *rules) as fired:
        yield
    assert fired[:5] == [2, 2, 1, 1, 1]
    assert not fired[-1], "the faults ran out before the requests did"


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """Hosts are slow to start, so one asks every test's question, and its successor takes the answers."""
    host = Host(tmp_path_factory.mktemp("host"), options=SCRIPTED_MODEL)
    questions = {}
    with host, host.openai("alice") as client:
        questions["forgotten"] = ask(client, "forgotten", 120)
        for decision, wire in product(["approve", "reject", "edit"], WIRES):
            order = f"{decision}-{wire}"
            questions[order] = ask(client, order, 120, stream=wire == "sse")
            wait_for_last_write(host, questions[order].id)
        for fault in FAULTS:
            with failing(host, fault):
                questions[fault] = ask(client, fault, 120)
    assert host.process.returncode == -signal.SIGKILL
    assert not any(map(host.refunds, questions)), "the tool ran before anyone answered"

    def decide(order, decision, *arguments, wire="json"):
        question = questions[order]
        response = answer(client, question, decision(question, *arguments), stream=wire == "sse")
        wait_for_last_write(host, response.id)
        return response.output_text

    with host, host.openai("alice") as client:
        yield SimpleNamespace(host=host, decide=decide, refunds=host.refunds)


@each_wire
def test_approving_runs_the_tool_once(restarted, wire):
    order = f"approve-{wire}"
    assert restarted.decide(order, approve, wire=wire) == f"Refunded 120 for order {order}."
    assert restarted.refunds(order) == [120]


@each_wire
def test_rejecting_never_runs_the_tool(restarted, wire):
    order = f"reject-{wire}"
    assert "rejected" in restarted.decide(order, reject, wire=wire)
    assert restarted.refunds(order) == []


@each_wire
def test_editing_runs_the_tool_once_with_the_new_arguments(restarted, wire):
    order = f"edit-{wire}"
    assert f"Refunded 80 for order {order}." in restarted.decide(order, edit, order, 80, wire=wire)
    assert restarted.refunds(order) == [80]


@pytest.mark.parametrize("fault", FAULTS)
def test_approving_runs_the_tool_once_under_transient_faults(restarted, fault):
    with failing(restarted.host, fault):
        assert restarted.decide(fault, approve) == f"Refunded 120 for order {fault}."
    assert restarted.refunds(fault) == [120]


def test_an_approval_that_is_sent_again_after_an_outage_pays_once(restarted):
    with restarted.host.openai("alice") as client:
        conversation = client.conversations.create().id
        question = respond(client, input="Refund 120 for order again.", conversation=conversation)
        approval = {"input": [approve(question)], "conversation": conversation}
        # The model is next called after the tool has paid.
        with armed(restarted.host, {"effect": "status", "status": 403, "service": "models"}):
            assert client.responses.create(**approval).status == "failed"
        assert restarted.refunds("again") == [120]
        assert respond(client, **approval).output_text == "Refunded 120 for order again."
    assert restarted.refunds("again") == [120]


def test_it_is_the_saver_that_carries_a_question_over_the_restart(restarted):
    """The control for the tests above: the stored responses are not enough."""
    with (
        Emulator(restarted.host.database) as emulator,
        FoundryCheckpointSaver(transport=emulator.transport()) as saver,
        acting_as(call_id="control"),
    ):
        emulator.map_user("alice", "control")
        (thread_id,) = {
            each.config["configurable"]["thread_id"]
            for each in saver.list(None)
            if "order forgotten" in str(each.checkpoint["channel_values"])
        }
        saver.delete_thread(thread_id)
    with suppress(RuntimeError):  # whether the host calls this a failure is its own affair
        restarted.decide("forgotten", approve)
    assert restarted.refunds("forgotten") == []


def test_the_example_runs_as_its_readme_says(tmp_path):
    root = Path(__file__).parents[1]
    home = {**os.environ, "HOME": str(tmp_path)}
    result = run(sys.executable, "-m", "examples.approval_agent", cwd=root, env=home)
    assert (result.returncode, result.stderr) == (0, "")
    transcript = f"$ python -m examples.approval_agent\n{result.stdout}```"
    assert transcript in (root / "examples/approval_agent/README.md").read_text()
    assert list(tmp_path.iterdir()) == []
