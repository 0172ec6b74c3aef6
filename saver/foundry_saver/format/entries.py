"""What a listing tells of an item. The published saver's items have few tags, so their keys are read too."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import ConfigurationError, DamagedThreadError
from . import names
from .items import VERSION, Item
from .records import unreadable

_UNFINISHED = "~unfinished"


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    etag: str
    tags: Mapping[str, str]
    created_at: int
    updated_at: int

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "Entry":
        tags = listed.get("tags") or {}
        if tags.get("fmt", VERSION) != VERSION and tags.get("kind") in ("checkpoint", "write", "part"):
            raise ConfigurationError(
                f"This thread is stored in a format newer than version {VERSION}. Upgrade foundry-statestore."
            )
        return cls(listed["key"], listed["etag"], tags, listed["created_at"], listed["updated_at"])

    @property
    def kind(self) -> str:
        return self.tags.get("kind", "")

    @property
    def ns(self) -> str:
        """The namespace as `names.fit` gives it. Only the item's value is sure to have it in full."""
        ns = self.tags.get("ns", "")
        return ns if "fmt" in self.tags else names.fit(ns)

    @property
    def checkpoint_id(self) -> str:
        return self.tags.get("ckpt") or self.key.removeprefix(f"{self.tags.get('ns', '')}/")

    @property
    def slot(self) -> tuple[str, int]:
        """A write's task, as `names.fit` gives it, and its index."""
        try:
            if "fmt" in self.tags:
                return self.tags["task"], int(self.tags["index"])
            start = f"{self.tags.get('ns', '')}/writes/{self.checkpoint_id}/"
            task_id, index = self.key.removeprefix(start).rsplit("/", 1)
            return names.fit(task_id), int(index)
        except (KeyError, ValueError):
            raise unreadable("write", "has a key that names no task and index") from None

    @property
    def recency(self) -> tuple[int, bool]:
        """Decides between an item's short key and the over-long one that a lenient store may also hold."""
        return self.updated_at, "fmt" in self.tags

    @property
    def unfinished(self) -> str | None:
        """The operation that this item marks as begun, if it is such a marker."""
        return self.tags.get("unfinished")

    def require_finished(self) -> None:
        if self.unfinished:
            raise DamagedThreadError(
                f"A {self.unfinished} of this thread is in progress or was interrupted. "
                f"Run the {self.unfinished} again to finish it."
            )


def unfinished_marker(ns: str, operation: str) -> Item:
    """Lists as a checkpoint of the namespace `ns`, so that readers meet it at no extra cost."""
    tags = {"kind": "checkpoint", "fmt": VERSION, "ns": ns, "ckpt": _UNFINISHED, "unfinished": operation}
    return Item(names.checkpoint_key(ns, _UNFINISHED), {"unfinished": operation}, tags)


def doomed_marker(ns: str, checkpoint_id: str, run: str) -> Item:
    """Outlasts a checkpoint that is being deleted, so that a second try still finds its run's writes."""
    tags = {"kind": "doomed", "fmt": VERSION, "ns": ns, "ckpt": checkpoint_id, "run": run}
    return Item(names.checkpoint_key(ns, f"{checkpoint_id}/~doomed"), {}, tags)


def newest_first(checkpoints: Iterable[Entry]) -> list[Entry]:
    """Each checkpoint once, by descending ID. This is the only order that the saver trusts."""
    distinct = {}
    for entry in sorted(checkpoints, key=lambda entry: entry.recency):
        entry.require_finished()
        distinct[entry.checkpoint_id, entry.ns] = entry
    return [distinct[place] for place in sorted(distinct, reverse=True)]
