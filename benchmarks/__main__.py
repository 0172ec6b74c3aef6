"""Measure the figures of docs/performance.md. Exit with 1 if a limit is missed.

python -m benchmarks              run every job that is not slow
python -m benchmarks JOB JOB      run these jobs
python -m benchmarks JOB --help   show the options of one
"""

import asyncio
import functools
import importlib
import inspect
import itertools
import os
import pkgutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import typer

from . import harness, jobs

JOBS = [module.name.replace("_", "-") for module in pkgutil.iter_modules(jobs.__path__)]
IN_CHILD = "--in-child"


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{jobs.__name__}.{name.replace('-', '_')}")


def start(name: str, options: list[str]) -> int:
    """Run a job in a process and a folder of its own, out of reach of any real project or database."""
    command = [sys.executable, "-m", __package__, IN_CHILD, name, *options]
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("FOUNDRY_", "AZURE_"))}
    with TemporaryDirectory() as folder:
        if getattr(load(name), "SERVED", False):
            # The database is on disk, since the longest chat stores gigabytes.
            serve = ["-m", "foundry_emulator", "run", "--database", str(Path(folder, "served.db")), "--"]
            command = [sys.executable, *serve, *command]
        environment = kept | {"AGENTSERVER_STATE_ROOT": folder, "LANGSMITH_TRACING": "false"}
        return subprocess.run(command, env=environment).returncode


def run_here(name: str, options: list[str]) -> None:
    job = load(name)

    @functools.wraps(job.main)
    def command(**arguments: object) -> None:
        if inspect.iscoroutine(result := job.main(**arguments)):
            asyncio.run(result)
        raise typer.Exit(bool(harness.missed))

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=job.__doc__)(command)
    app(options, prog_name=f"python -m benchmarks {name}")


def main(arguments: list[str]) -> None:
    if arguments[:1] == [IN_CHILD]:
        return run_here(arguments[1], arguments[2:])
    names = list(itertools.takewhile(lambda argument: not argument.startswith("-"), arguments))
    options = arguments[len(names) :]
    if options == ["--help"] and not names:
        print(__doc__, *(f"{name:<17}{load(name).__doc__.splitlines()[0]}" for name in JOBS), sep="\n")
        return None
    if unknown := [name for name in names if name not in JOBS]:
        sys.exit(f"No job is named {unknown[0]!r}. The jobs are: {', '.join(JOBS)}.")
    if options and len(names) != 1:
        sys.exit("Options belong to one job, so name exactly one before them.")
    failed = []
    for name in names or [name for name in JOBS if not getattr(load(name), "SLOW", False)]:
        print(f"\n## {name}\n", flush=True)
        if start(name, options):
            failed.append(name)
    sys.exit(f"\nThese jobs failed or missed a limit: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
