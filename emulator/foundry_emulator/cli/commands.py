"""The commands and their options. Each imports its work when it is run, so that `--help` answers at once."""

from enum import StrEnum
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


class ClockKind(StrEnum):
    REAL = "real"
    MANUAL = "manual"


DatabaseOption = Annotated[
    Path | None, typer.Option(help="SQLite file. Without one, data is kept in memory.")
]
EmbeddedOption = Annotated[bool, typer.Option("--embedded", help="Use the no-argument saver's database.")]
ProfileOption = Annotated[str, typer.Option(help="hosted, sdk-files, insertion, hostile, or a profile file.")]
SeedOption = Annotated[int, typer.Option(help="Ids, ties and random faults follow from it.")]
ClockOption = Annotated[ClockKind, typer.Option(help="A manual clock moves only when told to.")]
FaultsOption = Annotated[Path | None, typer.Option(help="TOML file of fault rules.")]
PageSizeOption = Annotated[int | None, typer.Option(min=1, max=100, help="Cap on a page's entries.")]
RelaxedOption = Annotated[bool, typer.Option("--relaxed", help="Lift the limits on keys, values and tags.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="HTTPS port; 0 picks a free one.")]


@app.command()
def serve(
    database: DatabaseOption = None,
    embedded: EmbeddedOption = False,
    profile: ProfileOption = "hosted",
    seed: SeedOption = 0,
    clock: ClockOption = ClockKind.REAL,
    faults: FaultsOption = None,
    page_size: PageSizeOption = None,
    relaxed: RelaxedOption = False,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: PortOption = 8443,
    http_port: Annotated[int, typer.Option(min=0, max=65535, help="Plain port for tokens and controls.")] = 0,
    name: Annotated[list[str] | None, typer.Option(help="Another host name that clients use.")] = None,
    certificates: Annotated[
        Path | None, typer.Option(help="Folder that keeps the CA across restarts.")
    ] = None,
    control_token: Annotated[
        str | None,
        typer.Option(envvar="FOUNDRY_EMULATOR_CONTROL_TOKEN", help="Made for you when beyond loopback."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Announce the server as one line of JSON.")] = False,
) -> None:
    """Serve over HTTPS until interrupted."""
    from ..server.app import Server
    from . import serving
    from .settings import emulator_of
    from .signals import Signals

    signals = Signals()
    with (
        explaining_mistakes(),
        emulator_of(database, embedded, profile, seed, clock, faults, page_size, relaxed) as emulator,
        Server(
            emulator,
            host=host,
            port=port,
            http_port=http_port,
            names=name or (),
            certificates=certificates,
            control_token=control_token,
        ) as server,
    ):
        serving.serve(server, signals, as_json=as_json)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments, after --.")],
    agent: Annotated[
        bool, typer.Option("--agent", help="The command is a hosted agent: give it the platform around it.")
    ] = False,
    gateway_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Where the agent is called; by default 8089 or a free one."),
    ] = None,
    database: DatabaseOption = None,
    embedded: EmbeddedOption = False,
    profile: ProfileOption = "hosted",
    seed: SeedOption = 0,
    clock: ClockOption = ClockKind.REAL,
    faults: FaultsOption = None,
    page_size: PageSizeOption = None,
    relaxed: RelaxedOption = False,
    port: PortOption = 0,
) -> None:
    """Run a command with Azure's SDK pointed at a fresh server, and return its exit status."""
    from . import running
    from .settings import emulator_of

    with explaining_mistakes():
        if gateway_port is not None and not agent:
            raise EmulatorError("--gateway-port needs --agent.")
        settings = (database, embedded, profile, seed, clock, faults, page_size, relaxed)
        with emulator_of(*settings, for_agent=agent) as emulator, emulator.serve(port=port) as server:
            status = (
                running.run_agent(command, server, gateway_port) if agent else running.run(command, server)
            )
            running.warn_of_idle_rules(emulator.rules)
    raise typer.Exit(status)


@app.command()
def probe(
    endpoint: Annotated[
        str | None, typer.Option(help="A project's or an agent's URL. By default, the hosted environment's.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the answers to this profile file.")] = None,
    call_id: Annotated[
        str | None, typer.Option(help="A request's x-agent-foundry-call-id, if Responses storage wants one.")
    ] = None,
) -> None:
    """Ask a project's storage the open questions, and compare with the hosted profile.

    Exits 0 when every answer agrees, 1 when not, and 2 when it could not run.
    """
    from . import probing

    probing.probe(endpoint, save, call_id)


@app.command("import")
def import_files(
    folder: Annotated[Path | None, typer.Argument(help="By default, the SDK's own folder.")] = None,
    database: Annotated[
        Path | None, typer.Option(help="SQLite file. By default, the no-argument saver's.")
    ] = None,
) -> None:
    """Copy the stores that Azure's SDK keeps in local JSON files into the emulator's database.

    Exits 0 when everything was read, 1 when something was left out, and 2 when it could not run.
    """
    from . import importing

    importing.import_files(folder, database)
