"""`foundry-saver simulate` hunts for bugs in the saver with seeded faults and crashes."""

import hashlib
from collections import Counter

import typer
from rich.console import Console
from rich.progress import track

from ..simulation import coverage, driver
from .terminal import explaining_mistakes


def simulate(seed: int, runs: int) -> None:
    """Simulate runs from this seed on, and print each violation and a summary."""
    console = Console(stderr=True)
    counts: Counter[str] = Counter()
    digest = hashlib.sha256()
    with explaining_mistakes():
        seeds = range(seed, seed + runs)
        for each in track(
            seeds, "Simulating", console=console, transient=True, disable=not console.is_terminal
        ):
            result = driver.simulate(each)
            counts.update(result.counts, violations=bool(result.violation))
            digest.update(result.digest.encode())
            if result.violation:
                print(
                    *(result.events if runs == 1 else []), f"Seed {each} broke {result.violation}", sep="\n"
                )
                print(f"Replay it with: foundry-saver simulate --seed {each} --runs 1", flush=True)
    print(
        f"{runs} runs: {counts['done']} actions done, {counts['failed']} failed, "
        f"{counts['crashed']} crashed; {counts['requests']} requests, {counts['faults']} faults; "
        f"{counts['violations']} violations"
    )
    print("Reached:", ", ".join(f"{counts[name]} {name}" for name in coverage.COUNTED))
    print(f"digest {digest.hexdigest()[:32]}")
    raise typer.Exit(bool(counts["violations"]))
