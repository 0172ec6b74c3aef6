"""A backup is a folder with an export of each thread, one of the memories, and a manifest that lists them.

Every path is computed here. Neither a thread's id nor anything in a manifest chooses one.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from . import names
from .export import VERSION, BadLine, parse_object, require_format

FORMAT = "foundry-saver-backup"
MANIFEST = "backup.json"
MEMORIES_FILE = "memories.jsonl"
THREAD_FILES = f"thread-{'[0-9a-f]' * 32}.jsonl"


def thread_file(thread_id: str) -> str:
    """Name a thread's file by a digest, so that an id such as "../x" cannot lead out of the folder."""
    return f"thread-{names.digest(json.dumps(thread_id))}.jsonl"


class Manifest(NamedTuple):
    """A manifest says whose a backup is, and what it holds."""

    user_id: str | None
    prefix: str
    finished: bool = False
    threads: Sequence[str] = ()
    memories: bool = False
    missing: Sequence[str] = ()  # A sentence for whatever the export could not write.

    @classmethod
    def parse(cls, text: str) -> "Manifest":
        """Read a manifest, or raise `BadLine`."""
        match require_format(parse_object(text), FORMAT):
            case {
                "user_id": str() | None as user_id,
                "prefix": str(prefix),
                "finished": bool(finished),
                "threads": dict(threads),
                "memories": bool(memories),
                "missing": list(missing),
            }:
                return cls(user_id, prefix, finished, list(threads), memories, list(map(str, missing)))
        raise BadLine("lacks some of a manifest's fields")

    def to_json(self) -> str:
        """Return the text of the manifest's file."""
        # The files' names are only there for a person who reads the manifest.
        files = {thread_id: thread_file(thread_id) for thread_id in self.threads}
        fields = {"format": FORMAT, "version": VERSION, **self._asdict(), "threads": files}
        return json.dumps(fields, indent=2)

    @property
    def files(self) -> set[str]:
        """The names of the exports that belong to the backup."""
        files = {thread_file(thread_id) for thread_id in self.threads}
        if self.memories:
            files.add(MEMORIES_FILE)
        return files
