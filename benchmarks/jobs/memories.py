"""Time a search by meaning on the embedded default, beside `SqliteStore`.

The vectors are random, so no time goes to a model. A cold search is the first of a new store object.
`SqliteStore` needs a Python whose sqlite3 can load extensions, as Debian's can.
"""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph.store.base import IndexConfig, PutOp
from langgraph.store.sqlite import SqliteStore

from foundry_saver import FoundryStore
from foundry_saver.format.memories import MemoryName, MemoryRecord
from foundry_saver.store.index import Embedder, Index, Query, scorer

from ..harness import heading, limit, medians, row

SLOW = True
DIMS, QUERY, RANKING_MS = 384, "What does she drink?", 50


def embed(texts: list[str]) -> list[list[float]]:
    return [[seeded.uniform(-1, 1) for _ in range(DIMS)] for seeded in map(random.Random, texts)]


INDEX: IndexConfig = {"embed": embed, "dims": DIMS}


async def measure(size: int, path: str, repeats: int) -> float:
    """Print a row for this many memories, and return the milliseconds that ranking takes."""
    namespace = ("memories", str(size))
    # Each put names its field, because SqliteStore ignores the `fields` of an index.
    puts = [PutOp(namespace, str(n), {"text": f"Memory number {n}"}, ["text"]) for n in range(size)]

    def search(store: FoundryStore | SqliteStore) -> list[str]:
        return [item.key for item in store.search(namespace, query=QUERY)]

    def ours_cold() -> None:
        with FoundryStore(index=INDEX) as store:
            search(store)

    def peer_cold() -> None:
        with SqliteStore.from_conn_string(path, index=INDEX) as store:
            search(store)

    with FoundryStore(index=INDEX) as ours, SqliteStore.from_conn_string(path, index=INDEX) as peer:
        peer.setup()
        for start in range(0, size, 100):
            ours.batch(puts[start : start + 100])
            peer.batch(puts[start : start + 100])
        if search(ours) != search(peer):
            raise SystemExit("The two stores disagree.")
        cold = await medians(peer_cold, ours_cold, repeats=min(repeats, 3))
        repeated = await medians(lambda: search(peer), lambda: search(ours), repeats=repeats)
    records = await Embedder(Index(INDEX), is_async=False).with_vectors(
        [MemoryRecord.of(MemoryName(*put[:2]), put.value or {}, put.index) for put in puts]
    )
    (query,) = embed([QUERY])
    (ranking,) = await medians(lambda: sorted(map(scorer(Query(query, None)), records)), repeats=repeats)
    row(f"{size:,}", *(f"{seconds * 1000:,.0f} ms" for seconds in (*cold, *repeated, ranking)))
    return ranking * 1000


async def main(repeats: int = 5) -> None:
    heading("Memories", "`SqliteStore`, cold", "Ours, cold", "`SqliteStore`, repeated", "Ours", "Our ranking")
    with TemporaryDirectory() as folder:
        ranking, _ = [await measure(n, str(Path(folder, f"{n}.db")), repeats) for n in (1000, 10_000)]
    print()
    limit("The time to rank 1,000 memories, in ms,", ranking, RANKING_MS)
