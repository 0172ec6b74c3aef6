"""Which requests a thread needs, and in which order. Other packages use only the names below."""

from .batches import in_stages
from .copying import copy_stages, copy_thread, fill, read_for_copy, require_fillable
from .deleting import delete_thread
from .delta import delta_history
from .fetching import fetch_listed
from .history import Query
from .listing import Listing, scan
from .needs import delta_marks
from .pruning import prunable, prune_thread
from .reading import config_of, load_listed
from .registry import Registry, Threads
from .stores import (
    NEVER_EXPIRES,
    Settings,
    address_of,
    describe,
    is_surely_under,
    listed_address,
    stores_under,
)
from .thread import Thread

__all__ = [
    "NEVER_EXPIRES",
    "Listing",
    "Query",
    "Registry",
    "Settings",
    "Thread",
    "Threads",
    "address_of",
    "config_of",
    "copy_stages",
    "copy_thread",
    "delete_thread",
    "delta_history",
    "delta_marks",
    "describe",
    "fetch_listed",
    "fill",
    "in_stages",
    "is_surely_under",
    "listed_address",
    "load_listed",
    "prunable",
    "prune_thread",
    "read_for_copy",
    "require_fillable",
    "scan",
    "stores_under",
]
