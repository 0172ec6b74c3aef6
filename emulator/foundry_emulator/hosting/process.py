"""Runs the command of `run`. If the emulator is killed, none of the command's processes outlives it."""

import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import psutil

from ..server.destinations import KEY_VARIABLE
from . import watchdog


class CommandProcess:
    """Starts the command, or raises `OSError`. Leaving a `with` block by an exception kills it.

    Without `output`, the command has the emulator's terminal.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        self._run_id = secrets.token_hex(8)
        self._watchdog = _start_watchdog(self._run_id)  # It comes first, so the command is never unwatched.
        if sys.platform == "win32":  # Windows itself looks only for an .exe, and npm is a .cmd.
            command = [shutil.which(command[0]) or command[0], *command[1:]]
        variables = {**environment, watchdog.RUN_ID: self._run_id}
        variables.pop(KEY_VARIABLE, None)  # The key of `--models` stays with the emulator.
        try:
            self._process = subprocess.Popen(command, env=variables, cwd=cwd, stdout=output, stderr=output)
        except OSError:
            self._dismiss_watchdog()
            raise
        self._command = None
        with suppress(psutil.Error):
            self._command = psutil.Process(self._process.pid)
            self._tell_watchdog(f"command {self._process.pid}")

    def poll(self) -> int | None:
        """Return the command's return code, once it has ended."""
        return self._process.poll()

    def is_alive(self) -> bool:
        """Tell whether the command, or anything that it started, still runs."""
        return self.poll() is None or bool(watchdog.processes_of(self._run_id, self._command))

    def pass_on(self, number: int, *, to_all: bool = False) -> None:
        """Send the command a signal that the emulator received, unless the command received it too."""
        if not self._reached_the_group(number):
            self.send_signal(number, to_all=to_all)

    def send_signal(self, number: int, *, to_all: bool = False) -> None:
        """Signal the command or, with `to_all`, each of its processes."""
        if not to_all:
            self._process.send_signal(number)
            return
        for process in watchdog.processes_of(self._run_id, self._command):
            with suppress(psutil.Error):
                process.send_signal(number)

    def kill(self) -> int:
        """End whatever is left, and return the command's return code."""
        watchdog.kill_all(self._run_id, self._command)
        self._dismiss_watchdog()
        return self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self.kill()
        self._dismiss_watchdog()

    def _reached_the_group(self, number: int) -> bool:
        """Tell whether the signal went to the whole process group, as a terminal's Ctrl-C does."""
        if sys.platform == "win32":
            return number == signal.SIGINT
        assert self._watchdog.stdout
        self._tell_watchdog(f"signal {number}")
        return self._watchdog.stdout.read(1) == b"y"

    def _tell_watchdog(self, line: str) -> None:
        assert self._watchdog.stdin
        with suppress(OSError):  # Someone may have killed it.
            self._watchdog.stdin.write(f"{line}\n".encode())

    def _dismiss_watchdog(self) -> None:
        with self._watchdog:
            self._watchdog.kill()


def _start_watchdog(run_id: str) -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-P", "-m", watchdog.__name__, run_id], subprocess.PIPE
    if sys.platform == "win32":
        own_group = subprocess.CREATE_NEW_PROCESS_GROUP  # Such a group gets no Ctrl-C.
        return subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, creationflags=own_group)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # A child inherits the mask.
    try:
        return subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
