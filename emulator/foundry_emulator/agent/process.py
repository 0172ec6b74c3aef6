"""An agent's process, with all those that it starts. None outlives the emulator."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

# Waits for the end of its input, which comes however the emulator ends, and then kills the process group $0.
_WATCHDOG = 'read _; kill -s KILL -- "-$0" 2>/dev/null'


class AgentProcess:
    """It has a session of its own, so a terminal's signals reach it only through `send_signal`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(command, env=environment, start_new_session=True)
        self._watchdog = None
        if os.name == "posix":
            watchdog = ["/bin/sh", "-c", _WATCHDOG, str(self._process.pid)]
            self._watchdog = subprocess.Popen(watchdog, stdin=subprocess.PIPE, start_new_session=True)

    def poll(self) -> int | None:
        """The command's return code, once it has ended."""
        return self._process.poll()

    def is_alive(self) -> bool:
        """Whether the command, or anything that it started, still runs."""
        return self.poll() is None or (os.name == "posix" and self._signal_group(0))

    def send_signal(self, number: int) -> None:
        if os.name == "posix":
            self._signal_group(number)
        else:
            self._process.terminate()

    def kill(self) -> int:
        """End whatever is left, and give the command's return code."""
        if self._watchdog and self._watchdog.returncode is None:
            self._watchdog.communicate()
        self._process.kill()
        return self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _signal_group(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self._process.pid, number)
            return True
        return False
