"""A scenario passes by returning, and gives any other verdict by raising one of these."""

import reprlib
from collections.abc import Awaitable


class Failed(AssertionError):
    """The scenario's claim did not hold."""


class Skipped(Exception):
    """The scenario needs something that this store or saver does not offer."""


class Inconclusive(Exception):
    """The situation to be tested could not be brought about, so a pass would be luck."""


_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = 14
_brief.maxstring = 60


def expect(what: str, found: object, expected: object) -> None:
    """Fail the scenario unless the two are equal."""
    if found != expected:
        raise Failed(f"{what}: expected {_brief.repr(expected)}, found {_brief.repr(found)}")


async def expect_error(what: str, work: Awaitable[object], mentioning: str = "") -> None:
    """Fail the scenario unless the work raises. Any type will do, since another saver has its own."""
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
