"""Count the round trips, requests and bytes of a chat's turns. No figure depends on the machine's speed."""

from collections.abc import Awaitable
from statistics import mean
from typing import NamedTuple

from langgraph.checkpoint.memory import InMemorySaver

from foundry_emulator import Clock, Emulator
from foundry_saver import atransfer
from tests.saver.waves import Conversation, Waves

from ..harness import heading, row

KINDS = ("plain", "delta")
DAY_SECONDS = 86_400


class Cost(NamedTuple):
    round_trips: int
    requests: float
    sent_bytes: float

    def __str__(self) -> str:
        return f"{self.round_trips}, {self.requests:,.0f}, {self.sent_bytes / 1000:,.0f} kB"


async def cost_of(waves: Waves, work: Awaitable[object]) -> Cost:
    return Cost(await waves.count(work), waves.requests, waves.sent_bytes)


async def of_turns(emulator: Emulator, kind: str) -> dict[str, Cost]:
    chat = Conversation(emulator, kind, "long")
    await chat.talk(1)
    round_trips, requests, sent = zip(
        *[await cost_of(chat.waves, chat.turn()) for _ in range(59)], strict=True
    )
    costs = {"Turns 2 to 60": Cost(max(round_trips), mean(requests), mean(sent))}
    await chat.restart()
    costs["The next, in a new process"] = await cost_of(chat.waves, chat.turn())
    emulator.clock.advance(DAY_SECONDS)
    costs["The next, a day later, which renews"] = await cost_of(chat.waves, chat.turn())
    costs["`get_state_history(limit=10)`, in a new process"] = await cost_of(
        chat.waves, chat.history(limit=10)
    )
    return costs


async def of_upkeep(emulator: Emulator, kind: str) -> dict[str, Cost]:
    chat, elsewhere = Conversation(emulator, kind), InMemorySaver()
    await chat.talk(20)
    emulator.clock.advance(1)
    calls = {
        "`transfer` out": lambda saver: atransfer(saver, elsewhere, ["t"]),
        "`copy_thread`": lambda saver: saver.acopy_thread("t", "copy"),
        "`delete_thread`": lambda saver: saver.adelete_thread("t"),
        "`transfer` in": lambda saver: atransfer(elsewhere, saver, ["t"]),
        "`renew`": lambda saver: saver.arenew(["copy"]),
        "`prune`": lambda saver: saver.aprune(["copy"]),
    }
    return {
        f"{name}, 100 checkpoints": await cost_of(chat.waves, call(chat.new_saver()))
        for name, call in calls.items()
    }


async def main() -> None:
    columns = []
    for kind in KINDS:
        async with Emulator(clock=Clock.manual()) as emulator:
            columns.append(await of_turns(emulator, kind) | await of_upkeep(emulator, kind))
    heading("Round trips, requests, sent", *KINDS)
    for name in columns[0]:
        row(name, *(column[name] for column in columns))
