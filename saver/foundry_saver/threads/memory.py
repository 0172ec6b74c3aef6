"""All that a saver remembers between calls, for all its callers, in at most 64 MiB.

Under a host every turn has a new call id, and the saver cannot tell whose it is. So what is remembered is a
guess until the caller's own request confirms it, and forgetting costs requests but never an answer.
"""

import logging
import threading
from collections import OrderedDict
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ..client.caller import Caller
from ..client.stores import Store
from ..format import names
from ..format.entries import Entry
from ..format.records import Record
from .runs import Activity, Step
from .stores import Address, Settings

logger = logging.getLogger("foundry_saver")

MAX_BYTES = 64 << 20  # Records have half of this, steps a quarter, and stores and cursors an eighth each.

# These are what one of each takes, with room to spare.
STEP_BYTES = 4096
STORE_BYTES = 2048
OVERHEAD_BYTES = 1024


@dataclass(slots=True)
class LastListing:
    """How a namespace's checkpoints last listed, brought up to date with this saver's own puts."""

    latest_id: str = ""


class Memory:
    """A call begins on its caller's thread, so the methods that it uses there take a lock."""

    def __init__(self, settings: Settings) -> None:
        self.listings_lack_tags = False
        # Only a caller whose own listing showed a digest can ask for that record.
        self.records: LRUCache[str | None, Record] = LRUCache(MAX_BYTES // 2, _record_bytes)
        self._listings: LRUCache[tuple[Address, str], LastListing] = LRUCache(MAX_BYTES // 8 // STORE_BYTES)
        self._stores: LRUCache[tuple[str, ...], Store] = LRUCache(MAX_BYTES // 8 // STORE_BYTES)
        self._recent_steps: OrderedDict[Step, None] = OrderedDict()
        self._activities: WeakValueDictionary[tuple[Caller, Address], Activity] = WeakValueDictionary()
        self._settings = settings
        self._lock = threading.Lock()

    def store(self, address: Address) -> Store:
        """Return a thread's store, with what has been seen of it."""
        with self._lock:
            if (store := self._stores.get(address.store_names)) is None:
                store = self._stores[address.store_names] = self._settings.store_at(address)
            return store

    def activity(self, caller: Caller, address: Address) -> Activity:
        """Return what a caller is doing on a thread."""
        with self._lock:
            if (activity := self._activities.get((caller, address))) is None:
                activity = self._activities[caller, address] = Activity()
            return activity

    def step(self, activity: Activity, ns: str, checkpoint_id: str) -> Step:
        """Return what has been seen of a checkpoint, and keep it for a while even if no run does."""
        with self._lock:
            if (step := activity.steps.get((ns, checkpoint_id))) is None:
                step = activity.steps[ns, checkpoint_id] = Step(activity, ns, checkpoint_id)
            self._recent_steps[step] = None
            self._recent_steps.move_to_end(step)
            if len(self._recent_steps) > MAX_BYTES // 4 // STEP_BYTES:
                self._recent_steps.popitem(last=False)
            return step

    def last_listing(self, address: Address, ns: str) -> LastListing:
        """Return how a namespace last listed. That of one call of a subgraph is not worth remembering."""
        if not names.outlasts_its_call(ns):
            return LastListing()
        if (known := self._listings.get((address, ns))) is None:
            known = self._listings[address, ns] = LastListing()
        return known

    def keep_record(self, digest: str | None, record: Record) -> None:
        """Remember a record, unless it would push out many others."""
        if digest and _record_bytes(record) <= self.records.maxsize // 4:
            self.records[digest] = record

    def compare(self, listed: Entry, fetched: Entry) -> None:
        """Stop trusting listings if one has left out a tag, which the contract does not rule out."""
        if listed.shows_less_than(fetched) and not self.listings_lack_tags:
            self.listings_lack_tags = True
            logger.warning(
                "State Store lists items without all their tags, so each is fetched. This is slow."
            )


def _record_bytes(record: Record) -> int:
    return OVERHEAD_BYTES + record.size_bytes + len(getattr(record, "ancestors", None) or "")
