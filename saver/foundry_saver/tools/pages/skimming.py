"""Reads a checkpoint for one row of a list, where decoding a whole conversation would take too long."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import ormsgpack

from ...format.channels import is_trigger
from ...format.serializer import Serializer
from ...threads import Listing
from ..inspection.inert import InertSerializer


def skimming(listing: Listing) -> Listing:
    """Return the same listing, of a thread that reads only the last member of each channel's list."""
    return Listing(replace(listing.thread, serializer=Serializer(_Skimmer())), listing.entries)


class _Skimmer(InertSerializer):
    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == "msgpack":
            with suppress(TypeError, ValueError):  # Damage is reported by reading the value whole.
                data = ("msgpack", _shortened(data[1]))
        return super().loads_typed(data)


def _shortened(payload: bytes) -> bytes:
    checkpoint = ormsgpack.unpackb(payload, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
    match checkpoint:
        case {"channel_values": dict(values)}:
            for name, value in values.items():
                if isinstance(value, list) and not is_trigger(str(name)):
                    del value[:-1]
            return ormsgpack.packb(checkpoint, option=ormsgpack.OPT_NON_STR_KEYS)
    return payload
