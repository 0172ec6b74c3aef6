"""This stand-in for a model follows a script, behind OpenAI's streaming chat API."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@contextmanager
def serving_model() -> Iterator[str]:
    """Serve on loopback, and give the URL for `--models`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ChatCompletions) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def events_for(messages: list[Json]) -> bytes:
    """Return the model's reply as server-sent events."""
    reply = reply_to(messages)
    choices: list[Json] = [
        {"delta": {"role": "assistant", **reply}},
        {"delta": {}, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"},
    ]
    chunks = [{"object": "chat.completion.chunk", "choices": [{"index": 0, **each}]} for each in choices]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()


def reply_to(messages: list[Json]) -> Json:
    """Call the tool when asked for a refund, repeat whatever a tool says, and otherwise recall the user."""
    message = messages[-1]
    if message["role"] == "tool":
        return {"content": message["content"]}
    if asked := re.search(r"Refund (\d+) for order ([\w-]+)", str(message["content"])):
        arguments = json.dumps({"order": asked[2], "amount": int(asked[1])})
        function = {"name": "refund", "arguments": arguments}
        return {
            "tool_calls": [{"index": 0, "id": f"call-{asked[2]}", "type": "function", "function": function}]
        }
    said = [_text(each["content"]) for each in messages if each["role"] == "user"]
    return {"content": f"You said: {', '.join(said)}"}


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class _ChatCompletions(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(events_for(messages))

    def log_message(self, format: str, *args: Any) -> None:
        """Keep requests out of the terminal."""
