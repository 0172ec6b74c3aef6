"""Prints docs/flags.md, from the help of both commands: `python scripts/flags.py > docs/flags.md`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from typer.main import get_command

import foundry_emulator.tools.cli
import foundry_saver.tools.cli

INTRODUCTION = """\
# Commands and flags

This page is generated from `--help` by `scripts/flags.py`. [Thread commands](commands.md),
[checks](checks.md), the [simulation](simulation.md) and the [emulator](emulator.md) say what they do."""


def describe(parameter: Any) -> tuple[str, str]:
    is_argument = parameter.param_type_name == "argument"
    name = parameter.metavar or parameter.name.upper() if is_argument else ", ".join(parameter.opts)
    value = "" if is_argument or parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    shown = parameter.show_default and not isinstance(parameter.default, bool | None)
    return f"`{name}{value}`", parameter.help + (f" Default: `{parameter.default}`." if shown else "")


def table(program: str, app: Any) -> Iterator[str]:
    commands = defaultdict(list)
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            commands[describe(parameter)].append(name)
    yield f"\n## {program}\n\n| Argument or flag | Of | Meaning |\n|---|---|---|"
    for (flag, meaning), names in commands.items():
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in (flag, ", ".join(names), meaning)) + " |"


if __name__ == "__main__":
    saver, emulator = foundry_saver.tools.cli.app, foundry_emulator.tools.cli.app
    print(INTRODUCTION, *table("foundry-saver", saver), *table("foundry-emulator", emulator), sep="\n")
