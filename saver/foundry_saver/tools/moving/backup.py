"""A backup's manifest is written after its files, so it lists only files that are whole.

An export that is killed leaves the earlier manifest, or one that says that the backup is unfinished.
"""

from pathlib import Path

from ...errors import ConfigurationError
from ...format.backup import MANIFEST, MEMORIES_FILE, THREAD_FILES, Manifest
from ...format.export import MAX_LINE_LENGTH, BadLine
from .exporting import PARTIAL, reading, replacing


def read_manifest(folder: Path) -> Manifest | None:
    """Return a folder's manifest, or None if it has none."""
    path = folder / MANIFEST
    if not path.exists():
        return None
    with reading(path) as file:
        try:
            return Manifest.parse(file.read(MAX_LINE_LENGTH + 1))
        except BadLine as error:
            raise ConfigurationError(f"{path} {error}.") from None


def earlier_backup(folder: Path, manifest: Manifest) -> Manifest | None:
    """Return the manifest that a new one would replace. Raise if the folder holds anything else."""
    earlier = read_manifest(folder)
    if not earlier and folder.exists() and any(path.name != MANIFEST + PARTIAL for path in folder.iterdir()):
        raise ConfigurationError(f"{folder} holds other files. Name a new or an empty folder.")
    if earlier and (earlier.user_id, earlier.prefix) != (manifest.user_id, manifest.prefix):
        raise ConfigurationError(f"{folder} holds the backup of another user or prefix. Name another folder.")
    return earlier


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write the manifest, and remove the exports that it does not list, such as those of deleted threads."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with replacing(folder / MANIFEST) as file:
        file.write(manifest.to_json() + "\n")
    listed = manifest.files
    for pattern in (THREAD_FILES, THREAD_FILES + PARTIAL, MEMORIES_FILE, MEMORIES_FILE + PARTIAL):
        for path in list(folder.glob(pattern)):
            if path.name not in listed:
                path.unlink()
