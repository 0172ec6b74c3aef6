"""Store names, keys and tag values are the published ones where those fit, and are shortened where not."""

import hashlib
import re
from base64 import urlsafe_b64encode

from ..errors import ConfigurationError

DEFAULT_PREFIX = "langchain_azure_ai.agents.hosting.FoundryCheckpointSaver"
MAX_NAME_LENGTH = 128
MAX_TAG_LENGTH = 256
HASHED_PREFIX_LENGTH = 63
SHORT_DIGEST_LENGTH = 4

# These stand where a checkpoint ID or, for a rollup, a task id would. LangGraph makes none with a "~".
UNFINISHED = "~unfinished"
CURSORS = "~cursors"
UNKNOWN = "~"
ROLLUP = "~rollup"

_MARK = re.compile(r"~[0-9a-f]{32}\Z")
_MARK_LENGTH = 33
# A task's further calls of a subgraph end in a number.
_CALL = re.compile(r"(?:(?P<caller>.*)\|)?[^|]*:(?P<task>[^|:]*)(?:\|\d+)?")


def digest(data: str | bytes) -> str:
    """Return a hash that is long enough to stand for its content."""
    if isinstance(data, str):
        data = data.encode()
    return hashlib.sha256(data).hexdigest()[:32]


def run_digest(run_id: object) -> str:
    """Return the tag for a run id. It is a hash, because the metadata may be encrypted."""
    return "" if run_id is None else digest(str(run_id))


def short_digest(checkpoint_id: str) -> str:
    """Return a hash of which many fit in a tag. A collision only keeps a segment longer than need be."""
    full_hash = hashlib.sha256(checkpoint_id.encode()).digest()
    return urlsafe_b64encode(full_hash[:3]).decode()


def require_text(name: str, text: str) -> str:
    """Return text that can go into a store's name, a key or a tag, or raise `ConfigurationError`."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ConfigurationError(
            f"{name} cannot be encoded as UTF-8: it has a lone surrogate at position {error.start}. "
            "Decode it from bytes with the right encoding, or use another."
        ) from None
    return text


def length(text: str) -> int:
    """Count UTF-16 units, which is the strictest way in which the store may count."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def _start(text: str, units: int) -> str:
    return text.encode("utf-16-le")[: 2 * units].decode("utf-16-le", errors="ignore")


def is_shortened(text: str) -> bool:
    """Tell whether the text ends as `fit` ends a text that it has shortened."""
    return "~" in text and bool(_MARK.search(text[-_MARK_LENGTH:]))


def fit(text: str, limit: int = MAX_TAG_LENGTH) -> str:
    """Return the text, or its start and its hash. Text that looks shortened is hashed, so none collide."""
    if length(text) <= limit and not is_shortened(text):
        return text
    return f"{_start(text, limit - _MARK_LENGTH)}~{digest(text)}"


def outlasts_its_call(ns: str) -> bool:
    """Tell whether a namespace is the root's, or that of a subgraph that keeps its state between calls."""
    return ":" not in ns


def caller_of(ns: str) -> tuple[str, str]:
    """Return the namespace and the task id that called a subgraph. A shortened one gives neither."""
    call = _CALL.fullmatch(ns)
    if call is None or is_shortened(ns):
        return "", ""
    return call["caller"] or "", call["task"]


def published_store_name(prefix: str, thread_id: str) -> str:
    """Return the name that the published saver gives to a thread's store."""
    name = f"{prefix}/{thread_id}"
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return _hashed(prefix[:HASHED_PREFIX_LENGTH], name)


def store_name(prefix: str, thread_id: str) -> str:
    """Return the published name, or a hashed one if characters that count double make it too long."""
    name = published_store_name(prefix, thread_id)
    if length(name) <= MAX_NAME_LENGTH:
        return name
    return _hashed(_start(prefix, HASHED_PREFIX_LENGTH), f"{prefix}/{thread_id}")


def is_hash(text: str) -> bool:
    """Tell whether this end of a store's name may stand for a longer thread id."""
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def _hashed(start: str, name: str) -> str:
    return f"{start}/{hashlib.sha256(name.encode()).hexdigest()}"


def _key(ns: str, rest: str) -> str:
    """Keep a key within the store's limit, which the namespace of a nested subgraph soon passes."""
    key = f"{ns}/{rest}"
    if length(key) > MAX_NAME_LENGTH or is_shortened(ns):
        key = f"~{digest(ns)}/{rest}"
    return fit(key, MAX_NAME_LENGTH)


def checkpoint_key(ns: str, checkpoint_id: str) -> str:
    """Return a checkpoint's key."""
    return _key(ns, checkpoint_id)


def published_checkpoint_key(ns: str, checkpoint_id: str) -> str:
    """Return the key that the published saver uses, however long it is."""
    return f"{ns}/{checkpoint_id}"


def write_key(ns: str, checkpoint_id: str, task_id: str, index: int) -> str:
    """Return the key of a task's write."""
    return _key(ns, f"writes/{checkpoint_id}/{task_id}/{index}")


def tombstone_key(ns: str, checkpoint_id: str) -> str:
    """Return the key of the marker for a checkpoint that is being deleted."""
    return _key(ns, f"{checkpoint_id}/~doomed")


def rollup_key(ns: str, checkpoint_id: str) -> str:
    """Return the key of a checkpoint's rollup."""
    return _key(ns, f"{checkpoint_id}/{ROLLUP}")


def segment_key(ns: str, segment_digest: str) -> str:
    """Return the key of a segment of history."""
    return _key(ns, f"~history/{segment_digest}")


def part_key(payload_digest: str, number: int) -> str:
    """Return the key of one part of a packed value."""
    return f"~{payload_digest}/part/{number}"
