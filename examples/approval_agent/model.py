"""This function stands in for the project's model: `foundry-emulator run --models model.py:reply`."""

import re

from foundry_emulator import Message, ToolCall


def reply(messages: list[Message]) -> str | ToolCall:
    """Call the tool when asked for a refund, repeat whatever a tool says, and otherwise recall the user."""
    last = messages[-1]
    if last.role == "tool":
        return last.text
    asked = re.search(r"Refund (?P<amount>\d+) for order (?P<order>[\w-]+)", last.text)
    if asked:
        return ToolCall("refund", {"order": asked["order"], "amount": int(asked["amount"])})
    said = [message.text for message in messages if message.role == "user"]
    return f"You said: {', '.join(said)}"
