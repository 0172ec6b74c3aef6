"""Hunt for bugs with seeded faults and crashes: `python -m tests.simulation --seeds 0:2000`."""

import argparse
import hashlib
import sys
from collections import Counter

import tests.offline.sitecustomize  # noqa: F401  (refuses every address but loopback)
from tests.differential.__main__ import seed_range

from . import coverage, driver


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(100), help="one seed, or FIRST:END")
    seeds = parser.parse_args(arguments).seeds
    counts, digest = Counter(), hashlib.sha256()
    for seed in seeds:
        result = driver.simulate(seed)
        counts.update(result.counts, violations=bool(result.violation))
        digest.update(result.digest.encode())
        if result.violation:
            print(
                *(result.events if len(seeds) == 1 else []), f"Seed {seed} broke {result.violation}", sep="\n"
            )
            print(f"Replay it with --seeds {seed}", flush=True)
    totals = ("done", "failed", "crashed", "requests", "faults", "violations")
    print(f"{len(seeds)} runs:", ", ".join(f"{counts[name]} {name}" for name in totals))
    print("Reached:", ", ".join(f"{counts[name]} {name}" for name in coverage.COUNTED))
    print(f"digest {digest.hexdigest()[:32]}")
    return bool(counts["violations"])


if __name__ == "__main__":
    sys.exit(main())
