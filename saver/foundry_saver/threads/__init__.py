"""Which requests a thread needs, and in which order. run.py opens with the theory of operation.

Other packages use only the names below.
"""

from ..client.stores import NEVER_EXPIRES
from .delta import DeltaReader, decoded, delta_history
from .history import History, Query
from .items import fetch_listed, in_stages
from .listing import Listing, scan
from .loading import load_listed
from .needs import Needs, needs_of, newest
from .read import get, replay_start
from .registry import Registry, Threads
from .run import Position, Run, Upkeep, config_of
from .start import require_runnable, require_something_to_resume, require_subgraphs
from .stores import Settings, address_of, describe, is_surely_under, listed_address, stores_under
from .thread import Thread
from .upkeep.copy import copy_stages, copy_thread, fill, read_for_copy, require_fillable, visit_held
from .upkeep.delete import delete_runs, delete_thread
from .upkeep.prune import prunable, prune_thread
from .upkeep.renew import renew_thread
from .write import put, put_writes

__all__ = [
    "NEVER_EXPIRES",
    "DeltaReader",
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
    "Upkeep",
    "address_of",
    "config_of",
    "copy_stages",
    "copy_thread",
    "decoded",
    "delete_runs",
    "delete_thread",
    "delta_history",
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
    "require_runnable",
    "require_something_to_resume",
    "require_subgraphs",
    "scan",
    "stores_under",
    "visit_held",
]
