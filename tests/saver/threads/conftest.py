from contextlib import ExitStack

import pytest

from foundry_saver import FoundryCheckpointSaver


@pytest.fixture
def new_saver(emulator):
    """Make savers that remember nothing yet, as in a new process. Closing one waits for its upkeep."""

    def make(transport=None, **options):
        return savers.enter_context(
            FoundryCheckpointSaver(transport=transport or emulator.transport(), **options)
        )

    with ExitStack() as savers:
        yield make
