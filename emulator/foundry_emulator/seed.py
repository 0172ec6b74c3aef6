"""Makes choices that follow from their inputs alone, so the order in which they are made does not matter.

A real graph's keys hold random IDs. A choice that followed from those would differ in every run, so it
follows from the key's alias instead.
"""

import re
from collections.abc import Hashable
from hashlib import blake2b

from cachetools import LRUCache

REMEMBERED_KEYS = 10_000

_ID = re.compile(r"[0-9a-fA-F]{8}[0-9a-fA-F-]*")  # A UUID, or a hash.


def digest(*inputs: object) -> str:
    """Hash the inputs to the same text in every process, which `hash` would not."""
    return blake2b(ascii(inputs).encode(), digest_size=12).hexdigest()


def fraction(*inputs: object) -> float:
    """Return a number that is evenly spread over [0, 1)."""
    return int(digest(*inputs)[:12], 16) / 16**12


def without_ids(text: str) -> str:
    """Return the text with a star in place of each ID."""
    return _ID.sub("*", text)


class Aliases:
    """Gives each key a name that is the same in every run, such as "the third key of the form `/*`".

    Keys are counted within their series, which is the keys that differ only in their last ID. A namespace's
    checkpoints are one series, and LangGraph stores them one after another. So no pending write or parallel
    subgraph can change a checkpoint's number by arriving first.
    """

    def __init__(self) -> None:
        self._series_lengths: LRUCache[Hashable, int] = LRUCache(REMEMBERED_KEYS)
        self._numbers: LRUCache[Hashable, int] = LRUCache(REMEMBERED_KEYS)

    def of(self, scope: Hashable, key: str) -> tuple[str, int]:
        """Return the key without its IDs, and its number. A retried key keeps its number."""
        between_ids = _ID.split(key)
        if len(between_ids) == 1:
            return key, 0
        number = self._numbers.get((scope, key))
        if number is None:
            earlier_ids = _ID.findall(key)[:-1]
            series = (scope, *between_ids, *earlier_ids)
            number = self._series_lengths.get(series, 0)
            self._series_lengths[series] = number + 1
            self._numbers[scope, key] = number
        return "*".join(between_ids), number
