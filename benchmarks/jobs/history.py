"""Time the whole history of a deepagents thread, beside langchain-azure-ai's saver.

This is what LangGraph Studio and an "edit and regenerate" button ask for. The published saver's cost grows
with the square of the thread's length, so `--no-published` leaves it out for a long thread.
"""

from typing import Any

from .. import served
from ..agents import deep_agent, deep_turn
from ..harness import heading, limit, new_thread, row

SERVED = True
REQUESTS_RATIO, REQUESTS_SPARE = 1.25, 100  # This is the limit, beside a listing of the same checkpoints.


async def states(saver: Any, config: Any) -> object:
    return [
        (
            [message.content for message in state.values.get("messages", [])],
            list(state.values.get("files", [])),
        )
        async for state in deep_agent(saver).aget_state_history(config)
    ]


async def listing(saver: Any, config: Any) -> int:
    return len([each async for each in saver.alist(config)])


async def talk(saver: Any, turns: int) -> Any:
    async with saver:
        agent, config = deep_agent(saver), new_thread()
        for number in range(1, turns + 1):
            if not await deep_turn(agent, config, number):
                raise SystemExit(f"The state of turn {number} is wrong.")
    return config


async def main(turns: int = 5, repeats: int = 1, published: bool = True) -> None:
    async with served.connect() as bench:
        config = await talk(bench.ours(), turns)
        async with bench.ours() as saver:
            listed = await bench.measure(listing(saver, config))
        name = f"`get_state_history` of {turns} deepagents turns, {listed.result} checkpoints"
        heading("Job", *served.SAVERS, "Speed-up")
        if published:
            threads = [await talk(bench.published(), turns), config]
            _, ours = await bench.compare(name, states, lambda: threads, repeats)
        else:
            async with bench.ours() as saver:
                row(name, "", ours := await bench.measure(states(saver, config)), "")
        row("`list` of the same", "", listed, "")
    print()
    limit("The number of requests", ours.requests, REQUESTS_RATIO * listed.requests + REQUESTS_SPARE)
