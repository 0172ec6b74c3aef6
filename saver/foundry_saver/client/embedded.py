"""Offline, the default is an emulator in this process, on a file.

The emulator is imported late, because that is slow and a hosted agent never needs it.
"""

import logging
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path

from foundry_emulator import EmulatorError

from ..errors import ConfigurationError
from .endpoint import Transport

logger = logging.getLogger("foundry_saver")


def stand_in() -> object:
    """Return the credential that every emulator accepts."""
    from foundry_emulator import Emulator

    return Emulator.credential


def open_embedded(database: Path, resources: AsyncExitStack) -> Transport:
    """Open the emulator on this file until `resources` is closed, and return its transport."""
    from foundry_emulator import Emulator

    try:
        emulator = Emulator(database)
    except EmulatorError as error:
        raise ConfigurationError(f"{error} AGENTSERVER_STATE_ROOT chooses the folder.") from None
    resources.push_async_callback(emulator.aclose)
    return emulator.transport()


@cache  # The warning is given once in a process.
def mention_sdk_files(database: Path, start_of_names: str) -> None:
    """Warn if the Azure SDK's files hold stores with such names that the database lacks."""
    from foundry_emulator import awaits_import

    if awaits_import(database, start_of_names):
        logger.warning(
            "Threads that langchain-azure-ai's saver kept in the Azure SDK's JSON files will look new "
            "to this saver. Run `foundry-emulator import` to bring them in."
        )
