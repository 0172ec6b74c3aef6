"""`serve` keeps the inspector's address from one start to the next."""

import signal
import socket
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner

from foundry_emulator.tools.cli import app


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def usual(monkeypatch):
    """This port stands in for 8444, which a developer's own server may hold."""
    monkeypatch.setattr("foundry_emulator.server.app.INSPECTOR_PORT", port := free_port())
    monkeypatch.setattr(
        "foundry_emulator.tools.cli.serving._announce_and_wait",
        lambda server, *_, **__: print(server.control_url),
    )
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return port


def inspector_port(*options):
    result = CliRunner().invoke(app, ["serve", *map(str, options)])
    assert result.exit_code == 0, result.output
    return urlsplit(result.output.strip()).port


def test_the_port_is_the_same_at_each_start_unless_it_is_busy(usual):
    assert [inspector_port("--port", free_port()) for _ in range(2)] == [usual, usual]
    with socket.create_server(("127.0.0.1", usual)):
        assert inspector_port("--port", free_port()) != usual


def test_port_0_takes_a_free_one_unless_another_is_named(usual):
    assert inspector_port("--port", 0) != usual
    assert inspector_port("--port", 0, "--http-port", usual) == usual
