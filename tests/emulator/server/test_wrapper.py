"""`run` is invisible: its command has the terminal and the signals as it would without it."""

import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.commands import EMULATOR

both_modes = pytest.mark.parametrize("mode", [[], ["--agent", "--gateway-port", "0"]], ids=["plain", "agent"])

# It reports each signal with the status of a request to the emulator, and ends at SIGTERM.
REPORTING = """
import os, signal, urllib.request
numbers = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("listening", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGTERM:
    print("got", number.name, flush=True)
    print(urllib.request.urlopen(os.environ["FOUNDRY_EMULATOR_CONTROL_URL"] + "/health").status, flush=True)
"""
# This makes its standard input the controlling terminal of a new session, and becomes the command.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture(autouse=True)
def hangups():
    """Under nohup the command would inherit an ignored hangup."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **{"stdout": subprocess.PIPE, **options}) as process:
        (deadline := threading.Timer(60, process.kill)).start()
        try:
            yield process
        finally:
            deadline.cancel()
            process.kill()


@contextmanager
def in_a_terminal(mode, program):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", LOGIN, *EMULATOR, "run", *mode, "--", sys.executable, "-c", program]
    with (
        os.fdopen(ours, "r+b", buffering=0) as terminal,
        started(*command, stdin=theirs, stdout=None) as process,
    ):
        os.close(theirs)
        yield process, terminal


def read_until(output, words):
    said = b""
    with suppress(OSError):  # A terminal that nobody holds any more ends with an error.
        for line in output:
            said += line
            if words in line:
                return said
    assert words == b"the end", said
    return said


@both_modes
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGUSR1], ids=lambda each: each.name)
def test_a_signal_reaches_the_command_which_still_has_its_storage(mode, number):
    with started(*EMULATOR, "run", *mode, "--", sys.executable, "-c", REPORTING) as process:
        read_until(process.stdout, b"listening")
        process.send_signal(number)
        assert read_until(process.stdout, b"200") == f"got {number.name}\n200\n".encode()


@both_modes
def test_the_command_can_prompt_on_the_terminal(mode):
    program = "tty = open('/dev/tty'); print('Code?', flush=True); print('Read', tty.readline())"
    with in_a_terminal(mode, program) as (process, terminal):
        read_until(terminal, b"Code?")
        terminal.write(b"1234\n")
        read_until(terminal, b"Read 1234")
        assert process.wait(60) == 0


def test_a_terminals_ctrl_c_reaches_the_command_once():
    with in_a_terminal([], REPORTING) as (process, terminal):
        read_until(terminal, b"listening")
        process.send_signal(signal.SIGSTOP)  # Otherwise two signals could merge into one.
        terminal.write(b"\x03")
        read_until(terminal, b"got SIGINT")
        process.send_signal(signal.SIGCONT)
        read_until(terminal, b"200")
        process.send_signal(signal.SIGTERM)
        assert b"SIGINT" not in read_until(terminal, b"the end")
        assert process.wait(60) == 0


@both_modes
def test_nothing_outlives_a_kill_at_the_moment_when_the_command_starts(mode):
    # Each sleep holds the output open. The first has lost its parent, and the second is the command.
    command = ["sh", "-c", "kill -9 $PPID; (sleep 100 &); exec sleep 100"]
    with started(*EMULATOR, "run", *mode, "--", *command) as process:
        process.communicate(timeout=50)
    assert process.returncode == -signal.SIGKILL
