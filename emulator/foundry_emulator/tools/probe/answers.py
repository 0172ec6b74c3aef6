"""Describes what a question can find out.

An answer is given only on evidence. Where there is too little, or the service does something that no
setting describes, the answer has no value and its note says what was seen.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .client import Refused


@dataclass(frozen=True)
class Answer:
    """A setting's value as the service showed it, or None."""

    value: str | int | bool | None
    note: str = ""
    asked: bool = True  # False when the service is out of the probe's reach.


async def largest(write: Callable[[int], Awaitable[object]], expected: int, ceiling: int) -> Answer:
    """Find the largest size that `write` accepts. This takes two requests if it is the expected one."""
    accepted = 0
    refused = ceiling + 1
    likely = [expected, expected + 1, ceiling]
    while refused - accepted > 1:
        untried = [size for size in likely if accepted < size < refused]
        size = untried[0] if untried else (accepted + refused) // 2
        try:
            await write(size)
            accepted = size
        except Refused:
            refused = size
    if not accepted:
        return Answer(None, "every size was refused")
    return Answer(accepted, "or more" if accepted == ceiling else "")
