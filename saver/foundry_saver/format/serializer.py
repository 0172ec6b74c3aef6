"""Values become blobs, and blobs values, through the agent's `serde`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol

from ..errors import SaverError
from .channels import Channels
from .errors import unreadable
from .records import Blob, CheckpointRecord


@dataclass(frozen=True)
class Serializer:
    """Wraps a `serde`, so that a failure to decode is a `DamagedThreadError` that quotes no state."""

    serde: SerializerProtocol

    def dump(self, value: object) -> Blob:
        """Serialize a value."""
        return Blob(*self.serde.dumps_typed(value))

    def load(self, blob: Blob) -> Any:
        """Decode a value."""
        try:
            return self.serde.loads_typed((blob.type, blob.data))
        except (SaverError, MemoryError):
            raise
        except Exception as error:
            # A serde may raise anything, and its message may quote state.
            reason = f"cannot be decoded ({type(error).__name__}): it is damaged, or needs another serde"
            raise unreadable("value", reason) from None

    def load_checkpoint(self, blob: Blob) -> Checkpoint:
        """Decode a value, and check that it has the shape of a checkpoint."""
        checkpoint = self.load(blob)
        try:
            if all(isinstance(checkpoint[name], dict) for name in ("channel_values", "channel_versions")):
                return cast(Checkpoint, checkpoint)
        except (KeyError, TypeError):
            pass
        raise unreadable("checkpoint", "does not hold a LangGraph checkpoint")

    def channels(self, record: CheckpointRecord) -> Channels:
        """Name a checkpoint's channels."""
        return Channels.of(self.load_checkpoint(record.checkpoint), self.load(record.metadata))

    def seeds(self, checkpoint: Blob, channels: Collection[str]) -> dict[str, Blob]:
        """Serialize these channels' values one by one, so that a history need not keep their checkpoint."""
        values = self.load_checkpoint(checkpoint)["channel_values"]
        return {channel: self.dump(values[channel]) for channel in channels}
