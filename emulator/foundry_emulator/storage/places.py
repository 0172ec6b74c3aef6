"""Chooses a new row's id and its place in listings. Both are stored, so no later profile moves the row."""

from hashlib import sha256
from typing import Any

from sqlalchemy import ColumnElement, Integer, Table, Text, bindparam, case, func, select

from ..profile import Profile
from ..seed import Aliases, digest

LARGEST_PK = 2**63 - 1
SEEDED_DIGITS = 12  # These digits of an id decide the order. As many more make it unique.


def tie_break_of(row_id: str) -> str:
    """Return the part of an id that is the same in every run."""
    return row_id.partition("_")[2][:SEEDED_DIGITS]


def position_in(table: Table) -> ColumnElement[str]:
    """Return the SQL for a new row's position, from the parameters that `Places` gives.

    The database counts arrivals down, so that ties are reversed between processes too.
    """
    latest_pk = select(func.coalesce(func.max(table.alias().c.pk), 0)).scalar_subquery()
    countdown = func.printf("%019d", LARGEST_PK - latest_pk)
    is_reversed = bindparam("reversed", type_=Integer) == 1
    return bindparam("position", type_=Text).concat(case((is_reversed, countdown), else_=""))


class Places:
    """A listing is ordered by position, and then by arrival."""

    def __init__(self, profile: Profile, seed: int) -> None:
        self.aliases = Aliases()
        self._order = profile.order
        self._seed = seed

    def of_store(self, name: str, created_at: int) -> dict[str, Any]:
        """Return the statement's parameters that place a new store."""
        return self._place("ss", name, "", self.aliases.of(None, name), created_at)

    def of_item(self, store: str, user: str, key: str, created_at: int) -> dict[str, Any]:
        """Return the statement's parameters that place a new item."""
        return self._place("it", f"{store}/{key}", user, self.aliases.of((store, user), key), created_at)

    def _place(
        self, id_prefix: str, path: str, user: str, alias: tuple[str, int], created_at: int
    ) -> dict[str, Any]:
        if self._order == "key-hash":
            tie_break = sha256(path.encode()).hexdigest()[:24]
        else:
            seeded = digest(self._seed, alias)[:SEEDED_DIGITS]
            unique = digest(self._seed, path, user, created_at)[:SEEDED_DIGITS]
            tie_break = seeded + unique
        match self._order:
            case "arbitrary" | "key-hash":
                position = f"{created_at:012d}{tie_break}"
            case "arrival" | "reversed":
                position = f"{created_at:012d}"
            case "scrambled":
                position = tie_break
        return {
            "id": f"{id_prefix}_{tie_break}",
            "position": position,
            "reversed": self._order == "reversed",
            "created_at": created_at,
        }
