"""Declares the commands. Each imports its work when it is run, so that `--help` answers at once."""

from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from ..errors import EmulatorError
from .terminal import explaining_mistakes

app = typer.Typer(
    help="Foundry State Store and Responses storage on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"foundry-emulator {version('foundry-statestore')}")
        raise typer.Exit


@app.callback()
def options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class ClockKind(StrEnum):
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


@app.command()
def serve(
    database: DatabaseOption = None,
    embedded: EmbeddedOption = False,
    profile: ProfileOption = "hosted",
    seed: SeedOption = 0,
    clock: ClockOption = ClockKind.REAL,
    faults: FaultsOption = None,
    latency: LatencyOption = None,
    page_size: PageSizeOption = None,
    relaxed: RelaxedOption = False,
    models: ModelsOption = None,
    model: ModelOption = None,
    upstream: UpstreamOption = None,
    host: Annotated[
        str,
        typer.Option(help="Address of the HTTPS port. Beyond loopback, whoever reaches it can use all data."),
    ] = "127.0.0.1",
    port: PortOption = 8443,
    http_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Plain HTTP port on loopback, for the inspector, tokens and controls; 0 picks a free one."
            " By default 8444, or a free one when that is busy or --port is 0.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(
            help="Another host name that clients use, for the certificate and the controls. May be repeated."
        ),
    ] = None,
    certificates: CertificatesOption = None,
    control_token: Annotated[
        str | None,
        typer.Option(
            envvar="FOUNDRY_EMULATOR_CONTROL_TOKEN",
            help="Bearer token that the controls and the inspector ask for."
            " Beyond loopback, one is made and printed if you give none.",
        ),
    ] = None,
    as_json: Annotated[
        bool,
        typer.Option(
            "--json",
            help="Once ready, print one line of JSON, with endpoint, control_url, control_token, ca_file"
            " and environment.",
        ),
    ] = False,
) -> None:
    """Serve over HTTPS until SIGINT, SIGTERM or SIGHUP, and print the variables that lead clients here."""
    from ..server.app import Server
    from ..server.destinations import destinations_of
    from . import serving
    from .settings import emulator_of
    from .signals import Signals

    signals = Signals()
    with (
        explaining_mistakes(),
        emulator_of(
            database, embedded, profile, seed, clock, faults, latency, page_size, relaxed
        ) as emulator,
        Server(
            emulator,
            host=host,
            port=port,
            http_port=0 if http_port is None and port == 0 else http_port,
            names=name or (),
            certificates=certificates,
            control_token=control_token,
            destinations=destinations_of(models, model, upstream),
        ) as server,
    ):
        serving.serve(server, signals, as_json=as_json)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments, after --.")],
    agent: Annotated[
        bool,
        typer.Option(
            "--agent",
            help="The command is a hosted agent. Set the platform's variables,"
            " and put a gateway in front of it. It must listen on PORT: yours, or 8088, or a free one.",
        ),
    ] = False,
    restart: Annotated[
        bool,
        typer.Option(
            "--restart", help="With --agent, start the agent again when it dies, as the platform does."
        ),
    ] = False,
    gateway_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="With --agent, the gateway's port on loopback; 0 picks a free one."
            " By default 8089, or a free one if that is taken.",
        ),
    ] = None,
    database: DatabaseOption = None,
    embedded: EmbeddedOption = False,
    profile: ProfileOption = "hosted",
    seed: SeedOption = 0,
    clock: ClockOption = ClockKind.REAL,
    faults: FaultsOption = None,
    latency: LatencyOption = None,
    page_size: PageSizeOption = None,
    relaxed: RelaxedOption = False,
    models: ModelsOption = None,
    model: ModelOption = None,
    upstream: UpstreamOption = None,
    port: PortOption = 0,
    certificates: CertificatesOption = None,
) -> None:
    """Run a command with Azure's SDK pointed at a fresh server.

    Exits with the command's status, or 128 + N if signal N killed it.
    Exits 127 if there is no such command, 126 if it cannot be started, and 2 for a mistake in the options.
    """
    from ..server.app import Server
    from ..server.destinations import destinations_of
    from . import running
    from .settings import emulator_of

    with explaining_mistakes():
        if gateway_port is not None and not agent:
            raise EmulatorError("--gateway-port needs --agent.")
        if restart and not agent:
            raise EmulatorError("--restart needs --agent.")
        settings = (database, embedded, profile, seed, clock, faults, latency, page_size, relaxed)
        destinations = destinations_of(models, model, upstream)
        with (
            emulator_of(*settings) as emulator,
            Server(
                emulator, port=port, http_port=None, certificates=certificates, destinations=destinations
            ) as server,
        ):
            if agent:
                status = running.run_agent(command, server, gateway_port, restart=restart)
            else:
                status = running.run(command, server)
            running.warn_of_idle_rules(emulator.rules)
    raise typer.Exit(status)


@app.command()
def probe(
    endpoint: Annotated[
        str | None,
        typer.Option(
            help="A project's or an agent's URL."
            " By default FOUNDRY_PROJECT_ENDPOINT, if FOUNDRY_HOSTING_ENVIRONMENT is set."
        ),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the answers to this TOML file, for --profile.")
    ] = None,
    call_id: Annotated[
        str | None, typer.Option(help="A request's x-agent-foundry-call-id, if Responses storage wants one.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a report to share. It holds no token, user or address.")
    ] = False,
) -> None:
    """Ask a project's storage the open questions, and compare with the hosted profile.

    Exits 0 when every answer agrees, 1 when one differs or is missing, 2 when it could not run,
    and 130 when interrupted.
    """
    from . import probing

    probing.probe(endpoint, save, call_id, as_json)


@app.command("import")
def import_files(
    folder: Annotated[
        Path | None,
        typer.Argument(
            help="The folder with the JSON files, or the one that holds state_stores."
            " By default AGENTSERVER_STATE_ROOT, or else ~/.agentserver."
        ),
    ] = None,
    database: Annotated[
        Path | None,
        typer.Option(
            help="SQLite file, created if missing. It may be in use."
            " By default, that of a saver without an endpoint."
        ),
    ] = None,
) -> None:
    """Copy the stores that Azure's SDK keeps in local JSON files into the emulator's database.

    Exits 0 when everything was read, 1 when something was left out, and 2 when it could not run.
    """
    from . import importing

    importing.import_files(folder, database)
