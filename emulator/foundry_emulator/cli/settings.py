"""Builds the emulator that the options of `serve` and `run` describe."""

from pathlib import Path

from ..clock import Clock
from ..emulator import Emulator
from ..errors import EmulatorError
from ..faults.spec import latency_fault, load_faults
from ..paths import embedded_database
from ..profile import Profile


def emulator_of(
    database: Path | None,
    embedded: bool,
    profile_name: str,
    seed: int,
    clock: str,
    faults_file: Path | None,
    latency: str | None,
    page_size: int | None,
    relaxed: bool,
) -> Emulator:
    """Return an emulator with its rules armed. A wrong option is refused before the database is opened."""
    if database and embedded:
        raise EmulatorError("Give either --database or --embedded.")
    profile = Profile.load(profile_name)
    if page_size:
        profile = profile.but(max_page_size=page_size)
    if relaxed:
        profile = profile.relaxed()
    faults = load_faults(faults_file) if faults_file else []
    if latency is not None:
        faults.insert(0, latency_fault(latency))  # It comes first, so that a refusal takes time too.
    emulator = Emulator(
        embedded_database() if embedded else database,
        profile=profile,
        seed=seed,
        clock=Clock.manual() if clock == "manual" else Clock(),
    )
    for fault in faults:
        emulator.fault(**fault.as_written())
    return emulator
