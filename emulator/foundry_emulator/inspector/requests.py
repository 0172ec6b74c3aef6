"""Finds requests in the journal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, PositiveInt

from ..faults.spec import Effect
from ..journal import Entry
from .text import folded

STORING = ("create_item", "put_item")
STATUS_WORDS = ("waiting", "no reply", "failed", "2xx", "4xx", "5xx")


def _status(text: str) -> str:
    if text and text not in STATUS_WORDS and not (text.isascii() and text.isdigit() and len(text) == 3):
        raise ValueError(f"must be a status such as 503, or one of {', '.join(STATUS_WORDS)}")
    return text


Search = Annotated[str, AfterValidator(folded)]


class RequestFilter(BaseModel):
    """These are the parameters of the Requests page. A request must match all that are given."""

    store: str = ""  # Links give a whole name.
    stores_like: Search = ""
    keys_like: Search = ""
    user: Search = ""
    status: Annotated[Search, AfterValidator(_status)] = ""
    fault: Annotated[Literal["", "any", Effect], BeforeValidator(folded)] = ""
    numbers: Annotated[frozenset[PositiveInt], BeforeValidator(lambda text: text.split(","))] = frozenset()
    page: PositiveInt = 1

    def matches(self, entry: Entry, *, waiting: bool) -> bool:
        return (
            self.store in ("", entry.store)
            and self.stores_like in folded(entry.store)
            and self.keys_like in folded(entry.key)
            and self.user in ("", folded(entry.user))
            and self.status in ("", *(["waiting"] if waiting else _status_names(entry.status)))
            and self.fault in ("", *entry.faults, *(["any"] if entry.faults else []))
            and (not self.numbers or entry.number in self.numbers)
        )


def _status_names(status: int | None) -> list[str]:
    if status is None:
        return ["no reply", "failed"]
    return [str(status), f"{status // 100}xx", *(["failed"] if status >= 400 else [])]


@dataclass(frozen=True)
class Writes:
    """This is what the journal remembers of how an item was written."""

    requests: list[Entry]
    overtaken_by: list[Entry]  # These were sent later and stored sooner, because a fault held it up.


def requests_to(journal: Iterable[Entry], store: str, user: str) -> list[Entry]:
    """Return one user's requests to a store, or everyone's if `user` is empty."""
    return [entry for entry in journal if entry.store == store and user in ("", entry.user)]


def writes_of(key: str, writes: Sequence[Entry]) -> Writes:
    """Find one key's writes among a user's writes to a store, which are in the order in which they ended."""
    own: list[Entry] = []
    attempts: list[Entry] = []
    # This keeps the attempts of the write that created the item (201) and the last that replaced it (200).
    delays: dict[int, tuple[int, list[Entry]]] = {}
    for position, entry in enumerate(writes):
        if entry.key != key:
            continue
        attempts.append(entry)
        if entry.status == 201:  # Earlier writes were of an item that has since been deleted.
            own, delays = [], {}
        if entry.status in (200, 201):
            delays[entry.status] = (position, attempts)
            own += attempts
            attempts = []
    overtaken_by = {
        other.number: other
        for position, tries in delays.values()
        if any(each.faults for each in tries)
        for other in writes[:position]
        if other.number > tries[0].number and other.status in (200, 201)
    }
    return Writes([*own, *attempts], list(overtaken_by.values()))
