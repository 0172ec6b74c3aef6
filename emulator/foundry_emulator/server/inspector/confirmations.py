"""Words the question that a control asks before it does something that cannot be undone."""

from ...base import BaseEmulator
from ...faults.rule import Rule
from ...faults.spec import Fault
from .contents import Contents
from .text import count, moment
from .view import read


async def before_setting_clock(emulator: BaseEmulator, new_time: float) -> str | None:
    """Return a question if the new time would delete more data."""

    def question(contents: Contents) -> str | None:
        expired = contents.expired(new_time)
        if sum(expired) <= sum(contents.expired()):
            return None
        return (
            f"At {moment(new_time)} UTC, {expired} in {_place(contents)} will have expired. "
            "The next request to a store deletes its expired items, for good. Move the clock?"
        )

    return await read(emulator, question)


async def before_arming(emulator: BaseEmulator, fault: Fault, replaced: Rule | None) -> str | None:
    """Return a question if the rule deletes items, or is the same as one that is armed."""
    for rule in emulator.rules:
        if rule.armed and rule is not replaced and rule.fault.as_written() == fault.as_written():
            return f"Rule {rule.number} is the same, and is armed. Arm a second one?"
    if fault.effect == "vanish":
        return f"This rule deletes items from {await read(emulator, _place)} for good. Arm it?"
    return None


async def before_reset(emulator: BaseEmulator) -> str:
    """Return a question that says how much would be deleted, and where."""

    def question(contents: Contents) -> str:
        held = f"{count(contents.store_count(), 'store')}, {contents.size()}"
        return f"Delete everything in {_place(contents)} ({held}), and all fault rules and requests?"

    return await read(emulator, question)


def _place(contents: Contents) -> str:
    return contents.file() or "this server's memory"
