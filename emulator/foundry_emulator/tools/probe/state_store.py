"""Asks the questions about State Store, in a store of the probe's own."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256
from math import factorial, prod

from ...errors import EmulatorError
from ...profile import Profile
from .answers import Answer, largest
from .client import Refused, StatusError
from .scratch import KeyPage, ListedKey, ScratchStore

ITEMS = 100  # The largest page holds this many.
PAGE_SIZE = 20
LAG_TRIALS = 3
MAX_LAG_SECONDS = 20
LEAST_TIE_ORDERS = 1000  # With fewer ways to arrange the ties, an order could match by luck.
HOST_STORE_NAME_LENGTH = 171  # LangGraph's Responses host needs this much.
CEILING_FACTOR = 4  # A limit is looked for up to this many times the documented one.

_USUAL_TAGS = {"a": "usual", "b": "usual"}
_RARE_KEY, _BLANK_KEY = "item-010", "item-020"
_TAGS = {_RARE_KEY: {"a": "rare", "b": "usual"}, _BLANK_KEY: {"a": "", "b": ""}}
_CLOCK_STOOD_STILL = Answer(None, "the store's clock stood still")


async def answers(store: ScratchStore, call_id: str | None) -> dict[str, Answer]:
    """Return an answer for each of a profile's settings that is about State Store."""
    lag_seconds = max([await _lag_seconds(store, f"lag-{trial}") for trial in range(LAG_TRIALS)])
    written = await _fill(store)
    await store.sleep(lag_seconds)
    pages, further_seconds = await _listing_with(store, {entry.key for entry in written})
    lag_seconds += further_seconds
    listed = [entry for page in pages for entry in page.data]
    short_pages = len({len(page.data) for page in pages[:-1]}) > 1
    middle = pages[len(pages) // 2]
    # The questions that change the store come after those that only read it.
    return {
        "order": _order(store.name, written, listed),
        "cursor": _cursor(middle),
        "listing_lag_seconds": Answer(lag_seconds),
        "short_pages": Answer(short_pages),
        "max_page_size": Answer(None, "pages vary in size") if short_pages else await _page_size(store),
        "before": await _before(store, middle, listed),
        "tag_filter": await _filter(store, {"a": "rare"}, _RARE_KEY, too_many="loose"),
        # This filter has two tags, so that a loose one, which drops just one, is not taken for ignored.
        "empty_tag_filter": await _filter(store, _TAGS[_BLANK_KEY], _BLANK_KEY, too_many="ignored"),
        "listed_tags": _listed_tags(listed),
        "replace_moves": await _replace_moves(store, listed[0], lag_seconds),
        "vanished_cursor": await _vanished_cursor(store, pages[0], lag_seconds),
        **await _limits(store),
        "long_store_names": Answer(await store.accepts_name_of(HOST_STORE_NAME_LENGTH)),
        "user_header": await _user_header(store, call_id),
        "absent_store_listing": await _absent_store_listing(store),
    }


async def _lag_seconds(store: ScratchStore, key: str) -> int:
    await store.put(key)
    _, seconds = await _listing_with(store, {key})
    await store.delete(key)
    return seconds


async def _listing_with(store: ScratchStore, keys: set[str]) -> tuple[list[KeyPage], int]:
    """Wait for a listing that shows all of `keys`. Return it, and the seconds of waiting."""
    for seconds in range(MAX_LAG_SECONDS + 1):
        pages = [page async for page in store.pages(PAGE_SIZE)]
        if keys <= {entry.key for page in pages for entry in page.data}:
            return pages, seconds
        await store.sleep(1)
    raise EmulatorError(f"A listing still omits an acknowledged item after {MAX_LAG_SECONDS} seconds.")


async def _fill(store: ScratchStore) -> list[ListedKey]:
    """Write items one at a time, in two runs a second apart, and not in the order of their keys."""
    written = []
    for number in range(ITEMS):
        if number == ITEMS // 2:
            await store.sleep(1)
        key = f"item-{number * 37 % ITEMS:03d}"
        written.append(await store.put(key, tags=_TAGS.get(key, _USUAL_TAGS)))
    return written


def _order(store_name: str, written: Sequence[ListedKey], listed: Sequence[ListedKey]) -> Answer:
    def key_hash(entry: ListedKey) -> tuple[int, str]:
        return entry.created_at, sha256(f"{store_name}/{entry.key}".encode()).hexdigest()

    times = [entry.created_at for entry in listed]
    if times != sorted(times):
        return Answer("scrambled")
    tie_orders = prod(factorial(tied) for tied in Counter(times).values())
    if tie_orders < LEAST_TIE_ORDERS:
        return Answer(None, "too few writes shared a second")
    arrival = {entry.key: number for number, entry in enumerate(written)}
    if [entry.key for entry in listed] == list(arrival):
        return Answer("arrival")
    if listed == sorted(listed, key=lambda entry: (entry.created_at, -arrival.get(entry.key, 0))):
        return Answer("reversed")
    if listed == sorted(listed, key=key_hash):
        return Answer("key-hash")
    return Answer("arbitrary") if times[0] < times[-1] else _CLOCK_STOOD_STILL


def _cursor(page: KeyPage) -> Answer:
    last = page.data[-1]
    if page.last_id == last.id:
        return Answer("id")
    if page.last_id == last.key:
        return Answer("key")
    return Answer(None, "neither the key nor the id")


async def _page_size(store: ScratchStore) -> Answer:
    return Answer(len((await store.page(ITEMS)).data))


async def _before(store: ScratchStore, page: KeyPage, listed: Sequence[ListedKey]) -> Answer:
    try:
        found = (await store.page(1, before=page.last_id or "")).data
    except Refused:
        return Answer(None, "refused")
    cursor_position = listed.index(page.data[-1])
    if found == [listed[cursor_position - 1]]:
        return Answer("adjacent")
    if found == [listed[0]]:
        return Answer("first")
    return Answer(None, "neither the adjacent page nor the first")


async def _filter(store: ScratchStore, tags: dict[str, str], only_match: str, *, too_many: str) -> Answer:
    keys: set[str] = set()
    try:
        async for page in store.pages(PAGE_SIZE, **{f"tags.{name}": value for name, value in tags.items()}):
            keys |= {entry.key for entry in page.data}
            if keys - {only_match}:
                return Answer(too_many)
    except Refused:
        return Answer(None, "refused")
    return Answer("exact") if keys else Answer(None, "misses an item that matches")


def _listed_tags(listed: Sequence[ListedKey]) -> Answer:
    if all(entry.tags == _TAGS.get(entry.key, _USUAL_TAGS) for entry in listed):
        return Answer("all")
    return Answer("partial" if any(entry.tags for entry in listed) else "null")


async def _user_header(store: ScratchStore, call_id: str | None) -> Answer:
    """A service that ignores `x-ms-user-id` gives one user's items to every other."""
    try:
        readers = await store.users_who_can_read("probe-writer", "probe-other", call_id)
    except StatusError as error:
        if error.status not in (400, 401, 403):
            raise
        return Answer(None, f"refused with status {error.status}")
    if "probe-other" in readers:
        return Answer("ignored")
    return Answer("honoured") if readers else Answer(None, "the writer cannot read its own item")


async def _absent_store_listing(store: ScratchStore) -> Answer:
    await store.delete_store(store.name)
    try:
        await store.page(1)
    except Refused as refusal:
        if refusal.status in (400, 404):
            return Answer(refusal.status)
        return Answer(None, f"status {refusal.status}")
    return Answer(None, "a listing")


async def _replace_moves(store: ScratchStore, first: ListedKey, lag_seconds: int) -> Answer:
    await store.sleep(1)
    replaced = await store.put(first.key)
    if replaced.updated_at == first.created_at:
        return _CLOCK_STOOD_STILL
    await store.sleep(lag_seconds)
    still_first = [entry.key for entry in (await store.page(1)).data] == [first.key]
    return Answer(replaced.created_at != first.created_at or not still_first)


async def _vanished_cursor(store: ScratchStore, page: KeyPage, lag_seconds: int) -> Answer:
    await store.delete(page.data[-1].key)
    await store.sleep(lag_seconds)
    try:
        rest = await store.page(1, after=page.last_id or "")
    except Refused:
        return Answer("error")
    return Answer(None, "the listing goes on") if rest.data else Answer("empty")


async def _limits(store: ScratchStore) -> dict[str, Answer]:
    writes_of_size: dict[str, Callable[[int], Awaitable[object]]] = {
        "max_key_length": lambda size: store.add("k" * size),
        "max_value_bytes": lambda size: store.put("limit", {"v": "v" * (size - len('{"v":""}'))}),
        "max_tags": lambda size: store.put("limit", tags={f"t{number}": "t" for number in range(size)}),
        "max_tag_length": lambda size: store.put("limit", tags={"t": "t" * size}),
    }
    documented = Profile().model_dump()
    return {
        name: await largest(write, documented[name], documented[name] * CEILING_FACTOR)
        for name, write in writes_of_size.items()
    }
