"""Declares the options that `serve` and `run` share, and builds the emulator that they describe."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...errors import EmulatorError

if TYPE_CHECKING:
    from ...emulator import Emulator


class ClockKind(StrEnum):
    """The values of `--clock`."""

    REAL = "real"
    MANUAL = "manual"


DatabaseOption = Annotated[
    Path | None,
    typer.Option(help="SQLite file, created if missing. Without one, data is kept in memory."),
]
EmbeddedOption = Annotated[
    bool,
    typer.Option(
        "--embedded",
        help="Instead of --database, use the file of a saver without an endpoint:"
        " foundry-statestore.db in AGENTSERVER_STATE_ROOT, or else in ~/.agentserver.",
    ),
]
ProfileOption = Annotated[
    str,
    typer.Option(
        help="How to behave where the contract is silent:"
        " hosted, sdk-files, insertion, reversed, hostile, or a TOML file of settings."
    ),
]
SeedOption = Annotated[
    int, typer.Option(help="Item ids, the order of ties and random faults follow from it.")
]
ClockOption = Annotated[
    ClockKind, typer.Option(help="A manual clock starts at 2026-01-01T00:00:00Z and moves only when told to.")
]
FaultsOption = Annotated[Path | None, typer.Option(help="TOML file of fault rules to arm at the start.")]
LatencyOption = Annotated[
    str | None,
    typer.Option(
        metavar="SECONDS",
        help="Delay each storage request: hosted (75 to 100 ms, as reported), seconds such as 0.02,"
        " or a range such as 0.02-0.05.",
    ),
]
PageSizeOption = Annotated[
    int | None, typer.Option(min=1, max=100, help="The most entries on a page of a State Store listing.")
]
RelaxedOption = Annotated[
    bool,
    typer.Option(
        "--relaxed",
        help="Allow store names, keys and tag values of 4,096 characters, 256 tags,"
        " and values and responses of 128 MiB.",
    ),
]
ModelsOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL|FUNCTION",
        help="Answer requests for the project's models with a Python function, such as model.py:reply, or"
        " with an OpenAI-compatible server, such as http://localhost:11434/v1. The server's key, if any, is"
        " read from FOUNDRY_EMULATOR_MODELS_KEY.",
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this model, whichever is asked for. Embeddings keep theirs."),
]
UpstreamOption = Annotated[
    str | None,
    typer.Option(
        metavar="PROJECT_URL",
        help="Send what is not emulated, such as models and toolboxes, to this Foundry project,"
        " signed in by your DefaultAzureCredential. Storage stays here.",
    ),
]
CertificatesOption = Annotated[
    Path | None,
    typer.Option(
        help="Folder that keeps the certificate authority, so that clients trust a restarted server."
        " By default, a temporary one."
    ),
]
PortOption = Annotated[
    int, typer.Option(min=0, max=65535, help="HTTPS port of the emulator; 0 picks a free one.")
]


def emulator_of(
    database: Path | None,
    embedded: bool,
    profile_name: str,
    seed: int,
    clock: ClockKind,
    faults_file: Path | None,
    latency: str | None,
    page_size: int | None,
    relaxed: bool,
) -> "Emulator":
    """Return an emulator with its rules armed. A wrong option is refused before the database is opened."""
    from ...clock import Clock
    from ...emulator import Emulator
    from ...faults.spec import latency_fault, load_faults
    from ...paths import embedded_database
    from ...profile import Profile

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
        clock=Clock.manual() if clock is ClockKind.MANUAL else Clock(),
        own_thread=bool(database or embedded),  # In memory, a statement costs less than a switch of threads.
    )
    for fault in faults:
        emulator.fault(**fault.as_written())
    return emulator
