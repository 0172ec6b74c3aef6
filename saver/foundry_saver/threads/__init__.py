"""Which requests a thread needs, and in which order. Other packages use only the names below.

docs/architecture.md has a map of this package.
"""

from ..client.stores import NEVER_EXPIRES
from .delta.ancestry import Ancestry, Chain
from .delta.read import delta_history
from .history import History, Query
from .items import fetch_listed, in_stages
from .listing import Listing, scan
from .needs import Needs, ancestry_of, delta_marks, needs_of, newest
from .read import get, load_listed, replay_start
from .refusals import require_subgraphs
from .registry import Registry, Threads
from .run import Run
from .runs import CheckpointId, Position, config_of
from .stores import Settings, address_of, describe, is_surely_under, listed_address, stores_under
from .thread import Thread
from .upkeep.copy import copy_stages, copy_thread, fill, read_for_copy, require_fillable
from .upkeep.delete import delete_runs, delete_thread
from .upkeep.prune import prunable, prune_thread
from .upkeep.renew import renew_thread
from .write import put, put_writes

__all__ = [
    "NEVER_EXPIRES",
    "Ancestry",
    "Chain",
    "CheckpointId",
    "History",
    "Listing",
    "Needs",
    "Position",
    "Query",
    "Registry",
    "Run",
    "Settings",
    "Thread",
    "Threads",
    "address_of",
    "ancestry_of",
    "config_of",
    "copy_stages",
    "copy_thread",
    "delete_runs",
    "delete_thread",
    "delta_history",
    "delta_marks",
    "describe",
    "fetch_listed",
    "fill",
    "get",
    "in_stages",
    "is_surely_under",
    "listed_address",
    "load_listed",
    "needs_of",
    "newest",
    "prunable",
    "prune_thread",
    "put",
    "put_writes",
    "read_for_copy",
    "renew_thread",
    "replay_start",
    "require_fillable",
    "require_subgraphs",
    "scan",
    "stores_under",
]
