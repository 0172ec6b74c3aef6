"""Items expire one by one; threads must not."""

from langgraph.types import Command

from ....errors import DamagedThreadError
from .. import graphs
from ..graphs import asks, chat, line, log_of, says, transcript
from ..harness import DAY, LONG_TTL_SECONDS, Harness
from ..verdicts import expect


async def weekly_chat(harness: Harness) -> None:
    """A DeltaChannel thread in weekly use keeps its first turns."""
    clock = harness.emulator("clock").clock
    config = harness.thread()
    graph = chat(harness.saver(item_ttl_seconds=LONG_TTL_SECONDS))
    await graph.ainvoke({"log": ["a long first message " * 1000]}, config)
    for turn in range(7):
        clock.advance(7 * DAY)
        await graph.ainvoke({"log": [turn]}, config)
    log = await log_of(chat(harness.saver(item_ttl_seconds=LONG_TTL_SECONDS)), config)
    expect("the log after the first turn", log[2:], transcript(7))


async def slow_answers(harness: Harness) -> None:
    """A thread that only answers a subgraph's questions, at 90% of the TTL, stays whole."""
    clock = harness.emulator("clock").clock
    config = harness.thread()
    form = line(None, graphs.Plain, {"ask": asks("1?", "2?", "3?")})

    async def fill_in(state: object) -> object:
        return await form.ainvoke({"log": []})

    def build() -> graphs.CompiledGraph:
        nodes = {"greet": says("hello"), "form": fill_in}
        return line(harness.saver(item_ttl_seconds=LONG_TTL_SECONDS), graphs.delta_state(), nodes)

    await build().ainvoke({"log": []}, config)
    for answer in "abc":
        clock.advance(0.9 * LONG_TTL_SECONDS)
        await build().ainvoke(Command(resume=answer), config)
    expect("the log", await log_of(build(), config), ["hello", "a", "b", "c"])


async def expired_thread(harness: Harness) -> None:
    """A thread that has expired altogether reads as new."""
    clock = harness.emulator("clock").clock
    config = harness.thread()
    graph = chat(harness.saver(item_ttl_seconds=LONG_TTL_SECONDS))
    await graph.ainvoke({"log": ["old"]}, config)
    clock.advance(LONG_TTL_SECONDS + 1)
    result = await graph.ainvoke({"log": [0]}, config)
    expect("the log", result["log"], transcript(1))


async def broken_chain(harness: Harness) -> None:
    """A DeltaChannel that has lost an ancestor is whole, or raises."""
    config = harness.thread()
    for turn in range(2):
        await chat(harness.saver()).ainvoke({"log": [turn]}, config)
    keys = sorted(entry.key for entry in await harness.listed(config, "checkpoint"))
    await harness.delete_item(config, keys[1])
    history = [saved async for saved in harness.saver().alist(config)]
    expect("checkpoints left", len(history), len(keys) - 1)
    try:
        log = await log_of(chat(harness.saver()), config)
    except DamagedThreadError:
        return
    except Exception:
        if harness.checks_our_saver:
            raise
        return  # Another saver has errors of its own.
    expect("the log", log, transcript(2))
