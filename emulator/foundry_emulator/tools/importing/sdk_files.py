"""Reads the JSON files in which Azure's agent SDK keeps stores when it is not hosted."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...clock import LATEST
from ...errors import EmulatorError, invalid
from ...paths import state_root
from ...profile import PROFILES
from ...service.calls import json_object, serialize
from ...service.state_store import limits
from ...service.wire import Json, Refusal
from ...storage.records import Content

SUBFOLDER = "state_stores"

_Time = Annotated[int, Field(ge=0, le=LATEST)]


class _Record(BaseModel):
    model_config = ConfigDict(strict=True)

    tags: dict[str, str] | None = None
    created_at: _Time
    updated_at: _Time


class SdkStore(_Record):
    """A store's settings, as the SDK's file has them."""

    name: str = Field(min_length=1)
    user_isolation: bool
    item_ttl_seconds: int = Field(ge=-1, lt=2**62)
    description: str | None = None


class _ItemRecord(_Record):
    value: Json
    etag: str


class _Document(BaseModel):
    store: SdkStore
    items: dict[str, Any]


@dataclass(frozen=True)
class SdkItem:
    """An item of the SDK's file, with the ETag that it has there."""

    key: str
    etag: str
    content: Content


@dataclass(frozen=True)
class SdkFile:
    """What could be read of one file, which holds one store."""

    store: SdkStore
    items: list[SdkItem]  # These have not expired, and the oldest comes first.
    expired: int
    unreadable: list[str]  # These say why each other item was left out.

    def beyond_limits(self) -> Iterator[str]:
        """Describe what hosted Foundry would refuse. The SDK's files have no limits."""
        store, hosted = self.store, PROFILES["hosted"]
        try:
            limits.check_name(store.name, hosted)
            limits.check_tags(store.tags or {}, hosted)
            limits.check_length("description", store.description or "", limits.MAX_DESCRIPTION_LENGTH)
        except Refusal as refusal:
            yield f"store {store.name!r}: {refusal}"
        for item in self.items:
            try:
                limits.check_item(item.key, item.content.tags, item.content.value_json, hosted)
            except Refusal as refusal:
                yield f"store {store.name!r}, item {item.key!r}: {refusal}"


def sdk_folder() -> Path:
    """Return the folder in which the SDK keeps its stores when it is not hosted."""
    return state_root() / SUBFOLDER


def files_in(folder: Path) -> list[Path]:
    """List the JSON files in `folder`, or in its `state_stores` if it has one."""
    try:
        folder = folder / SUBFOLDER if (folder / SUBFOLDER).is_dir() else folder
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json" and path.is_file())
    except OSError as error:
        raise EmulatorError(f"{folder} cannot be read as a folder: {error.strerror}.") from None


def read(path: Path, now: float) -> SdkFile:
    """Read a file, or raise `EmulatorError`. One bad item does not cost the others."""
    try:
        document = _Document.model_validate(json.loads(path.read_bytes()))
        document.store.model_dump_json()  # This fails on half a surrogate pair, as SQLite would.
    except ValidationError as error:
        raise invalid("not one of the SDK's store files", error) from None
    except (OSError, ValueError, RecursionError) as error:
        raise EmulatorError(f"cannot be read as JSON: {error}") from None

    items, unreadable = [], []
    for key, fields in document.items.items():
        try:
            items.append(_item(key, fields))
        except ValidationError as error:
            unreadable.append(str(invalid(f"item {key!r}", error)))
        except (Refusal, UnicodeError, RecursionError) as error:
            unreadable.append(f"item {key!r}: {error}")
    ttl_seconds = document.store.item_ttl_seconds
    alive = [item for item in items if ttl_seconds == -1 or item.content.updated_at + ttl_seconds > now]
    alive.sort(key=lambda item: item.content.created_at)
    return SdkFile(document.store, alive, len(items) - len(alive), unreadable)


def _item(key: str, fields: object) -> SdkItem:
    item = _ItemRecord.model_validate(fields)
    content = Content(serialize(item.value), item.tags or {}, item.created_at, item.updated_at)
    # Python's JSON allows more than the service's: deeper nesting, and half a surrogate pair.
    json_object(serialize({"key": key, "tags": item.tags, "value": item.value}).encode())
    return SdkItem(key, item.etag, content)
