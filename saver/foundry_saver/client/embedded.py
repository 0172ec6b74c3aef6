"""The offline default: an emulator in this process, on a file."""

from contextlib import AsyncExitStack
from pathlib import Path

from foundry_emulator import Emulator, EmulatorError

from ..errors import ConfigurationError
from .target import Transport


def open_embedded(database: Path, resources: AsyncExitStack) -> Transport:
    try:
        emulator = Emulator(database)
    except EmulatorError as error:
        raise ConfigurationError(f"{error} AGENTSERVER_STATE_ROOT chooses the folder.") from None
    resources.push_async_callback(emulator.aclose)
    return emulator.transport()
