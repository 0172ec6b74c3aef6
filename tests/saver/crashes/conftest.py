import pytest

from foundry_saver.crashes import order
from tests.releases import IS_OLDEST_LANGGRAPH


@pytest.fixture(autouse=True)
def no_write_waits_in_vain(monkeypatch, request):
    """A write that waits for one that never comes only makes a user's test slow, but fails one of these."""
    if IS_OLDEST_LANGGRAPH and request.node.get_closest_marker("delta_channel"):
        yield  # That version can hold a checkpoint back until a later write to the channel is stored.
        return
    awaited, give_up = [], order.WriteOrder._give_up

    def record(self, keys):
        awaited.append([key for key in keys if self._open([key])])
        give_up(self, keys)

    monkeypatch.setattr(order, "PATIENCE_SECONDS", 10)
    monkeypatch.setattr(order.WriteOrder, "_give_up", record)
    yield
    assert awaited == []


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname != "DEBUG"] == []
