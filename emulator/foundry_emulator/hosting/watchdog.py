"""Finds a command's processes, and runs as a process of its own to kill them if the emulator is killed.

The command stays in the emulator's process group, so that it has the terminal and job control as it would
without the emulator. Its processes are therefore known by a variable that they inherit.

The emulator writes lines to this program: "command PID" once it has started the command, and "signal N" to
ask whether signal N was sent to the whole process group. The input ends however the emulator does.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil

RUN_ID = "FOUNDRY_EMULATOR_RUN_ID"
EXEC_SECONDS = 0.2


def processes_of(run_id: str, command: psutil.Process | None) -> set[psutil.Process]:
    """Return the command and all that it started, except daemons, which have left the session."""
    roots = {command} if command else set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if _in_our_session(process) and process.environ().get(RUN_ID) == run_id:
                roots.add(process)
    found = set()
    for root in roots:
        with suppress(psutil.Error):
            if root.is_running() and root.status() != psutil.STATUS_ZOMBIE:
                found |= {root, *filter(_in_our_session, root.children(recursive=True))}
    return found


def kill_all(run_id: str, command: psutil.Process | None) -> None:
    """Kill the command and all that it started."""
    killed: set[psutil.Process] = set()
    while True:  # One may start another before it is killed.
        left = processes_of(run_id, command) - killed
        if not left:
            return
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        killed |= left


def _in_our_session(process: psutil.Process) -> bool:
    try:
        return sys.platform == "win32" or os.getsid(process.pid) == os.getsid(0)
    except OSError:
        return False


def main(run_id: str) -> None:
    """Answer the emulator's lines until they end, and then kill what is left of the command."""
    command = None
    for line in sys.stdin:
        subject, number = line.split()
        with suppress(psutil.Error, OSError):
            if subject == "command":
                command = psutil.Process(int(number))
            else:
                # This process was started with the signals blocked, so one that reached it is still pending.
                arrived = int(number) in signal.sigpending() and signal.sigwait([int(number)])
                os.write(sys.stdout.fileno(), b"y" if arrived else b"n")
    if command is None:
        time.sleep(EXEC_SECONDS)  # A command that is just being started does not have its variables yet.
    kill_all(run_id, command)


if __name__ == "__main__":
    main(sys.argv[1])
