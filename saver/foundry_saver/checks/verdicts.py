"""How a scenario says what it found."""

import reprlib
from collections.abc import Awaitable


class Failed(AssertionError):
    pass


class Skipped(Exception):
    """The scenario needs something that this store or saver does not offer."""


class Inconclusive(Exception):
    """The situation to be tested could not be brought about, so a pass would be luck."""


_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = 14
_brief.maxstring = 60


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failed(f"{what}: expected {_brief.repr(expected)}, found {_brief.repr(found)}")


async def expect_error(what: str, work: Awaitable[object], mentioning: str = "") -> None:
    """Any error will do, since another saver has its own types."""
    try:
        result = await work
    except NotImplementedError:
        raise
    except Exception as error:
        if mentioning not in str(error):
            raise Failed(
                f"{what}: expected an error that mentions {mentioning!r}, found {error!r}"
            ) from error
    else:
        raise Failed(f"{what}: expected an error, found {_brief.repr(result)}")
