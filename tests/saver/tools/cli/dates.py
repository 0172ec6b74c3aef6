"""Lets a test use the embedded database at another date, though its clock cannot be moved."""

from contextlib import contextmanager
from unittest.mock import patch

from foundry_emulator import Emulator, embedded_database


@contextmanager
def embedded_at(unix_seconds):
    with Emulator(embedded_database()) as emulator, patch.object(emulator.clock, "now", lambda: unix_seconds):
        yield emulator
