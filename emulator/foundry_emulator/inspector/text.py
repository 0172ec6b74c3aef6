"""Times, long values and searches, as people read and type them."""

import json
import re
import unicodedata
from datetime import UTC, datetime

from ..clock import LATEST

SHOWN_CHARACTERS = 2_000_000  # enough for the largest hosted value
BLOCK_CHARACTERS = 4000

_UNITS = {86_400: "d", 3600: "h", 60: "min", 1: "s"}


def moment(unix_seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(unix_seconds, LATEST), UTC):%Y-%m-%d %H:%M:%S}"


def duration(seconds: float, *, round_down: bool = False) -> str:
    length = unit_seconds(seconds)
    return f"{(int if round_down else round)(seconds / length):,} {_UNITS[length]}"


def unit_seconds(seconds: float) -> int:
    """Return the length of the largest unit that fits twice into a duration."""
    return next((length for length in _UNITS if seconds >= 2 * length), 1)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def indented(json_text: str) -> str:
    """Left as it is where it would not be shown whole: indentation can multiply a size by hundreds."""
    if len(json_text) > SHOWN_CHARACTERS:
        return json_text
    pieces, size = [], 0
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(json.loads(json_text)):
        if (size := size + len(piece)) > SHOWN_CHARACTERS:
            return json_text
        pieces.append(piece)
    return "".join(pieces)


def blocks(text: str) -> list[str]:
    """Cut at line ends where possible. A browser takes minutes to lay out a megabyte as one block."""
    most = BLOCK_CHARACTERS
    return re.findall(rf".{{1,{most}}}\Z|.{{1,{most}}}\n|.{{{most}}}", text, re.DOTALL)


def folded(text: str) -> str:
    """The form in which searches compare text."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


class ItemSearch:
    """Matches if the whole search does, or each of its words: part of the key, or a tag as `name=value`."""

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
    """`a=b` as `"a": "b"`. A word alone can match a whole name or a whole value."""
    return ": ".join(json.dumps(part.strip(), ensure_ascii=False) for part in text.split("=", 1))
