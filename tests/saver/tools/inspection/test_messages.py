"""A `DeltaChannel` is shown with its own branch's writes, and one of messages as the model sees it."""

from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import Command, Overwrite

from foundry_saver import FoundryCheckpointSaver
from foundry_saver.testing.checks.graphs import delta_state, line, says
from foundry_saver.tools.inspection.messages import as_message
from tests.saver.store.test_deepagents import Scripted
from tests.saver.stored_threads import command, config, report
from tests.saver.tools.inspection.looking import changes, look, questions
from tests.saver.tools.inspection.test_drawn_graphs import check_latest, id_of


def chat_of_messages(saver, node, snapshot_frequency=1000):
    def reducer(messages, writes):
        for write in writes:
            messages = add_messages(messages, write)
        return messages

    channel = DeltaChannel(reducer, snapshot_frequency=snapshot_frequency)
    return line(saver, TypedDict("State", {"messages": Annotated[list, channel]}), {"edit": node})


def check_conversations(emulator, graph):
    """Hold each checkpoint's messages, and the changes that lead to them, against `get_state_history`."""
    shown = look(emulator, history=True)
    history = {id_of(each): each for each in graph.get_state_history(config())}
    said = {
        id_: [(m.id, m.content) for m in each.values.get("messages", [])] for id_, each in history.items()
    }
    for id_, messages in said.items():
        state = shown.states[id_]
        channel = state.delta_channels.get("messages")
        kept = map(as_message, channel.messages if channel and channel.parts else [])
        assert [(each.id, each.fields["content"]) for each in kept] == messages
        before, after = dict(said.get(state.parent_id, [])), dict(messages)
        expected = [("removed", each) for each in before if each not in after]
        expected += [
            ("changed" if each in before else "added", each)
            for each in after
            if before.get(each) != after[each]
        ]
        ids = {"removed": list(before), "changed": list(after), "added": list(after)}
        own = [each for each in changes(shown.diffs[id_]) if each.path[0] == "messages"]
        assert sorted((each.kind, ids[each.kind][each.path[1]]) for each in own) == sorted(expected)
    return shown, history


@pytest.mark.parametrize("snapshot_frequency", [1, 3, 1000])
def test_messages_are_replaced_and_removed_by_id(emulator, foundry_saver, snapshot_frequency):
    edits = [
        [AIMessage("a draft", id="draft"), AIMessage("a slip", id="slip")],
        [AIMessage("the answer", id="draft"), RemoveMessage("slip")],
        AIMessage("alone", id="alone"),
        [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("a summary", id="summary")],
        Overwrite([AIMessage("anew", id="anew")]),
        [RemoveMessage("anew"), RemoveMessage("5")],
        [AIMessage("again", id="again")],
    ]
    graph = chat_of_messages(foundry_saver, lambda _: {"messages": edits.pop(0)}, snapshot_frequency)
    for turn in range(len(edits)):
        graph.invoke({"messages": [HumanMessage(f"turn {turn}", id=str(turn))]}, config())
    check_conversations(emulator, graph)


def test_text_stands_for_a_message_only_beside_a_real_one(emulator, foundry_saver):
    graph = chat_of_messages(foundry_saver, lambda _: {"messages": AIMessage("Hello.")})
    graph.invoke({"messages": "Hi."}, config())
    shown = look(emulator, history=True)
    assert shown.states[shown.latest.parent_id].delta_channels["messages"].messages is None
    assert [as_message(each).role for each in shown.latest.delta_channels["messages"].messages] == [
        "human",
        "ai",
    ]
    assert [(each.kind, each.label) for each in changes(shown.diffs[shown.latest.checkpoint_id])] == [
        ("added", "messages[1]")
    ]


def test_a_branch_is_not_shown_another_branchs_write():
    with FoundryCheckpointSaver() as saver:
        graph = line(saver, delta_state(), {"a": says("FIRST")})
        graph.invoke({"log": ["hello"]}, config())
        start = next(each for each in graph.get_state_history(config()) if each.metadata["step"] == 0)
        edited = graph.update_state(start.config, {"log": ["EDIT"]}, "a")["configurable"]["checkpoint_id"]
        if "FIRST" in graph.get_state(config()).values["log"]:
            pytest.skip("This LangGraph itself reads both branches' writes.")
        graph.invoke(None, start.config)
        fork = next(each for each in graph.get_state_history(config()) if each.metadata["source"] == "fork")
    shown = command("show", "t", edited, "--diff")
    assert ("'EDIT'" in shown, "FIRST" in shown) == (True, False)
    assert report("show", "t", id_of(fork), "--diff")["changes"] == []


def test_a_deep_agent_with_a_subagent_and_approvals(emulator, foundry_saver):
    @tool
    def refund(order: int) -> str:
        """Refund an order."""
        return f"Order {order} is refunded."

    def calls(name, **arguments):
        return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"{name} {arguments}"}])

    clerk = {
        "name": "clerk",
        "description": "Handles refunds.",
        "system_prompt": "Refund what you are asked to.",
        "tools": [refund],
        "model": Scripted(
            messages=iter([calls("refund", order=1), calls("refund", order=2), AIMessage("Done.")])
        ),
    }
    replies = [
        calls("task", description="Refund orders 1 and 2.", subagent_type="clerk"),
        calls("write_file", file_path="/notes.md", content="Two orders were refunded."),
        calls("refund", order=3),
        AIMessage("Two of three."),
    ]
    agent = create_deep_agent(
        Scripted(messages=iter(replies)),
        [refund],
        subagents=[clerk],
        interrupt_on={"refund": True},
        checkpointer=foundry_saver,
    )
    approve, reject = ({"decisions": [{"type": each}]} for each in ("approve", "reject"))
    for given in [
        {"messages": [{"role": "user", "content": "Refund my orders."}]},
        *(Command(resume=each) for each in (approve, approve, reject)),
    ]:
        waiting = [each.value for each in agent.invoke(given, config()).get("__interrupt__", ())]
        snapshot = agent.get_state(config())
        check_latest(look(emulator), snapshot, id_of(snapshot), waiting)
    assert look(emulator).summary.statuses == ["finished"]

    shown, history = check_conversations(emulator, agent)
    for id_, snapshot in history.items():
        assert shown.nodes[id_].next == list(snapshot.next)
        assert [each.value for each in questions(shown.states[id_])] == [
            each.value for each in snapshot.interrupts
        ]
    assert not any(node.statuses for node in shown.nodes.values())
    assert [
        (bool(state.ns), each.value["action_requests"][0]["args"]["order"], each.answer)
        for state in shown.states.values()
        for each in questions(state, "answered")
    ] == [(False, 2, approve), (True, 1, approve), (True, 2, approve), (False, 3, reject)]
