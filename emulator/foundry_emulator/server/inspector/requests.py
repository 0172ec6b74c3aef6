"""Finds requests in the journal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, PositiveInt

from ...faults.spec import Effect
from ...journal import Entry
from .text import folded

STORING = ("create_item", "put_item")
CREATED, REPLACED = 201, 200
STATUS_WORDS = ("waiting", "no reply", "failed", "2xx", "4xx", "5xx")


def _status(text: str) -> str:
    if text and text not in STATUS_WORDS and not (text.isascii() and text.isdigit() and len(text) == 3):
        raise ValueError(f"must be a status such as 503, or one of {', '.join(STATUS_WORDS)}")
    return text


Search = Annotated[str, AfterValidator(folded)]


class RequestFilter(BaseModel):
    """The parameters of the Requests page. A request must match all that are given."""

    store: str = ""  # Links give a whole name.
    stores_like: Search = ""
    keys_like: Search = ""
    user: str = ""
    status: Annotated[Search, AfterValidator(_status)] = ""
    fault: Annotated[Literal["", "any", Effect], BeforeValidator(folded)] = ""
    numbers: Annotated[frozenset[PositiveInt], BeforeValidator(lambda text: text.split(","))] = frozenset()
    page: PositiveInt = 1

    def matches(self, entry: Entry, users: set[str], *, waiting: bool) -> bool:
        """Tell whether a request is shown. `users` are those whom the parameter `user` may mean."""
        return (
            self.store in ("", entry.store)
            and self.stores_like in folded(entry.store)
            and self.keys_like in folded(entry.key)
            and entry.user in users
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
    """What the journal remembers of how an item was written."""

    requests: list[Entry]
    overtaken_by: list[Entry]  # These were sent later and stored sooner, because a fault held it up.


def requests_to(journal: Iterable[Entry], store: str, user: str) -> list[Entry]:
    """Return one user's requests to a store, or everyone's if `user` is empty."""
    return [entry for entry in journal if entry.store == store and user in ("", entry.user)]


def writes_of(key: str, writes: Sequence[Entry]) -> Writes:
    """Find one key's writes among a user's writes to a store, which are in the order in which they ended."""
    own: list[Entry] = []
    failed: list[Entry] = []
    for entry in writes:
        if entry.key != key:
            continue
        if entry.status == CREATED:
            own = failed.copy()  # The writes before these were of an item that has since been deleted.
        own.append(entry)
        failed = [] if entry.status in (CREATED, REPLACED) else [*failed, entry]
    # A held attempt may end after its own retry, so the attempts of one write go by when they began.
    attempts: list[Entry] = []
    latest: dict[int, list[Entry]] = {}  # The write that created the item, and the last that replaced it.
    for entry in sorted(own, key=lambda entry: entry.number):
        attempts.append(entry)
        if entry.status in (CREATED, REPLACED):
            latest[entry.status], attempts = attempts, []
    return Writes(own, [other for write in latest.values() for other in _overtakers(write, writes)])


def _overtakers(attempts: list[Entry], writes: Sequence[Entry]) -> Iterator[Entry]:
    """Yield the writes that began after this one and were stored before it had ended, its own retry too."""
    if not any(attempt.faults for attempt in attempts):
        return
    unended = {attempt.number for attempt in attempts}
    for other in writes:
        unended.discard(other.number)
        if not unended:
            return
        if other.number > attempts[0].number and other.status in (CREATED, REPLACED):
            yield other
