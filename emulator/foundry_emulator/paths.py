"""Where local state is kept."""

import os
from pathlib import Path


def state_root() -> Path:
    """The folder in which Azure's agent SDK keeps local state."""
    return Path(os.environ.get("AGENTSERVER_STATE_ROOT") or "~/.agentserver").expanduser()


def embedded_database() -> Path:
    """The file that a saver uses when it has no endpoint."""
    return state_root() / "foundry-statestore.db"
