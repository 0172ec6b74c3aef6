"""Run a range of seeds: `python -m tests.differential --seeds 0:5000`."""

import argparse
import logging
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import tests.offline.sitecustomize  # noqa: F401  (refuses every address but loopback)
from tests.releases import released_saver

from . import cases
from .play import Violation, play
from .savers import Foundry, Sqlite
from .shrinking import shrink


def seed_range(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def report(case, violation):
    print(*traceback.format_exception_only(violation), f'Replay with --case "{case}"\n', sep="", flush=True)


def run(chosen, subject, most_shrunk):
    reached, failed = Counter(), defaultdict(list)
    for count, (name, case) in enumerate(chosen):
        if count and count % 100 == 0:
            print(f"{count:,} cases have been played.", flush=True)
        try:
            reached += play(case, subject) + Counter(["cases passed"])
        except Violation as violation:
            failed[violation.kind].append(name)
            print(f"Seed {name}: {violation.kind}" if name is not None else "", flush=True)
            if name is None:
                report(case, violation)
            elif len(failed[violation.kind]) <= most_shrunk:
                report(*shrink(case, violation, subject))
    for what, count in sorted(reached.items()):
        print(f"{count:>10,}  {what}")
    for kind, seeds in failed.items():
        print(f"FAILED in {len(seeds)}: {kind} Seeds: {', '.join(map(str, seeds[:20]))}")
    print(f"CPU time: {time.process_time():.0f} s")
    return bool(failed)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(100), help="one seed, or FIRST:END")
    parser.add_argument("--case", help="a case as a failure printed it, which is run as Python")
    parser.add_argument("--saver", help="'sqlite' or a released commit, in place of the saver in this tree")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of each kind to shrink")
    options = parser.parse_args(arguments)
    chosen = ((seed, cases.draw(seed)) for seed in options.seeds)
    if options.case:
        chosen = [(None, eval(options.case, vars(cases)))]
    with tempfile.TemporaryDirectory() as folder:
        subject = {None: Foundry, "sqlite": Sqlite}.get(options.saver)
        subject = subject or partial(Foundry, package=released_saver(options.saver, Path(folder)))
        return run(chosen, subject, options.shrink)


if __name__ == "__main__":
    logging.disable()  # The saver logs each refusal.
    sys.exit(main())
