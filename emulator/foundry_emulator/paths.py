"""Says where local state is kept."""

import os
from pathlib import Path


def state_root() -> Path:
    """Return the folder in which Azure's agent SDK keeps local state."""
    return Path(os.environ.get("AGENTSERVER_STATE_ROOT") or "~/.agentserver").expanduser()


def embedded_database() -> Path:
    """Return the file that a saver uses when it has no endpoint. `AGENTSERVER_STATE_ROOT` moves it."""
    return state_root() / "foundry-statestore.db"


def is_embedded(path: Path | None) -> bool:
    """Tell whether this is the embedded database, by whatever link or relative path it was named."""
    return path is not None and path.resolve() == embedded_database().resolve()
