"""Implements the `foundry-emulator` command."""

from .commands import app

__all__ = ["app"]
