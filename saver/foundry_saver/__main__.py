"""Runs `foundry-saver` as `python -m foundry_saver`."""

from .tools.cli import app

app(prog_name="foundry-saver")
