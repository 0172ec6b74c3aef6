"""Runs `foundry-emulator` as `python -m foundry_emulator`."""

from .tools.cli import app

app(prog_name="foundry-emulator")
