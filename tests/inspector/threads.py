"""Making threads, and finding their pages."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from langgraph.checkpoint.base import empty_checkpoint

from foundry_saver.saver import DEFAULT_PREFIX


def apart(work, *arguments, **options):
    """Run what needs an event loop of its own, since Playwright holds this thread's."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments, **options).result()


def save(saver, *steps, thread_id="t", ns="", **values):
    for step in steps:
        checkpoint = empty_checkpoint() | {"id": f"c{step:04}", "channel_values": values}
        parent = {"checkpoint_id": f"c{step - 1:04}"} if step else {}
        where = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, **parent}}
        saver.put(where, checkpoint, {"source": "loop", "step": step}, {})


def address(server, page="thread", thread_id="t", **query):
    query = {"store": f"{DEFAULT_PREFIX}/{thread_id}", "user": "default", **query}
    return f"{server.control_url}/threads/{page}?{urlencode(query)}"


def listed(page):
    return page.locator("main [data-row]").all_text_contents()
