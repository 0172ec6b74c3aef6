"""The guard is tried with audit events alone, so that a broken guard sends nothing anywhere."""

import sys

import pytest

from tests.commands import run

EVENTS = [("socket.connect", None, ("192.0.2.1", 80)), ("socket.getaddrinfo", "example.invalid", 443)]


@pytest.mark.parametrize("event", EVENTS)
def test_other_hosts_are_refused_here_and_in_subprocesses(event):
    with pytest.raises(RuntimeError, match="loopback"):
        sys.audit(*event)
    assert "Tests stay on loopback" in run(sys.executable, "-c", f"import sys; sys.audit(*{event})").stderr
