"""`--help` answers at once, and the package's exports cost nothing until they are used."""

import shlex
import sys
from importlib.metadata import version

import typer

import foundry_saver
from foundry_saver.tools.cli import app
from tests.commands import SAVER, run

COMMANDS = typer.main.get_command(app).commands


def test_help_imports_nothing_heavy():
    script = f"""
import sys
from foundry_saver.tools.cli import app
for command in ([], *([name] for name in {list(COMMANDS)})):
    app([*command, "--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""
    result = run(sys.executable, "-c", script)
    assert result.stdout.count("Usage:") == len(COMMANDS) + 1, result.stderr
    heavy = {"langgraph", "langchain_core", "sqlalchemy", "aiohttp", "azure.core"}
    assert heavy & set(result.stderr.split()) == set()


def test_the_version_is_the_installed_one():
    assert run(*SAVER, "--version").stdout == f"foundry-saver {version('foundry-statestore')}\n"


def test_every_argument_and_flag_has_help():
    assert [(name, each.name) for name, own in COMMANDS.items() for each in own.params if not each.help] == []


def test_every_command_for_threads_has_an_example_that_parses():
    for name in COMMANDS.keys() - {"check"}:
        program, named, *arguments = shlex.split(COMMANDS[name].help.partition("Example:")[2])
        assert (program, named) == ("foundry-saver", name)
        COMMANDS[name].make_context(name, arguments)


def test_every_export_can_be_had():
    assert [getattr(foundry_saver, name).__name__ for name in foundry_saver.__all__] == foundry_saver.__all__
