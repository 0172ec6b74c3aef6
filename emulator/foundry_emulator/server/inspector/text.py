"""Formats times and long values for people to read, and matches the searches that they type.

The saver's commands import this before `--help` answers, so it imports nothing slow.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime

from markupsafe import Markup

from ...clock import LATEST

SHOWN_CHARACTERS = 2_000_000  # Enough for the largest hosted value.
BLOCK_CHARACTERS = 4000

_UNITS = {86_400: "day", 3600: "hour", 60: "minute", 1: "second"}
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_QUOTED = re.compile(r"""("(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)""")


def moment(unix_seconds: float) -> str:
    """Write a time in UTC, to the second."""
    return f"{datetime.fromtimestamp(min(unix_seconds, LATEST), UTC):%Y-%m-%d %H:%M:%S}"


def duration(seconds: float, *, round_down: bool = False) -> str:
    """Write a duration in one unit, as in "3 hours"."""
    length = unit_seconds(seconds)
    return count(int(seconds / length) if round_down else round(seconds / length), _UNITS[length])


def unit_seconds(seconds: float) -> int:
    """Return the length of the largest unit that fits twice into a duration."""
    return next((length for length in _UNITS if seconds >= 2 * length), 1)


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 item" and "1,200 items"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def blocks(text: str) -> list[str]:
    """Cut text into blocks, at line ends if it can. A browser takes minutes to lay out a megabyte as one."""
    most = BLOCK_CHARACTERS
    return re.findall(rf".{{1,{most}}}\Z|.{{1,{most}}}\n|.{{{most}}}", text, re.DOTALL)


def isolate_strings(code: str) -> str:
    """Put each Arabic or Hebrew string in a `<bdi>`, or a Latin word in it would swap its two halves."""
    if not _RIGHT_TO_LEFT.search(code):
        return code
    pieces: list[str] = _QUOTED.split(code)
    for index in range(1, len(pieces), 2):
        pieces[index] = Markup("<bdi>{}</bdi>").format(pieces[index])
    return Markup().join(pieces)


def folded(text: str) -> str:
    """Return text in the form in which searches compare it, without case or surrounding space."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def users_meant(typed: str, users: Iterable[str]) -> set[str]:
    """Return the users that a filter names. Case counts where it tells two users apart."""
    known = set(users)
    if typed and typed in known:
        return {typed}
    return {user for user in known if folded(typed) in ("", folded(user))}


class ItemSearch:
    """An item matches if the whole search, or each word of it, is in its key or is a tag `name=value`."""

    def __init__(self, search: str) -> None:
        whole = folded(search)
        self._whole = (whole, _as_stored_tag(whole))
        self._words = [(word, _as_stored_tag(word)) for word in re.sub(r"\s*=\s*", "=", whole).split()]

    def __call__(self, key: str, tags_json: str) -> bool:
        # Tags are searched as text, since parsing them takes seconds in a large store.
        if "\\u" in tags_json:
            tags_json = json.dumps(json.loads(tags_json), ensure_ascii=False)
        key, tags = folded(key), folded(tags_json)
        for in_key, in_tags in self._words:
            if in_key not in key and in_tags not in tags:
                return self._whole[0] in key or self._whole[1] in tags
        return True


def _as_stored_tag(text: str) -> str:
    """Turn `a=b` into `"a": "b"`. A word alone can match a whole name or a whole value."""
    return ": ".join(json.dumps(part.strip(), ensure_ascii=False) for part in text.split("=", 1))
