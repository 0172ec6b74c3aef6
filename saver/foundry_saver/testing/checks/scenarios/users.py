"""These scenarios check that users are kept apart, and that a store's settings are respected."""

from ..harness import SHORT_TTL_SECONDS, Harness, thread_id
from ..savers import calling_with
from ..series import Series
from ..verdicts import expect, expect_error


async def users_apart(harness: Harness) -> None:
    """Two users of one saver and one thread id see and delete only their own."""
    emulator = harness.emulator("users")
    series = Series(harness.saver(), harness.thread())
    for user in ("ada", "bob"):
        emulator.map_user(user, f"{user}-1", f"{user}-2")
        with calling_with(f"{user}-1"):
            expect(f"what {user} finds at first", await series.latest(), None)
            await series.put(0, {"user": user})
            await series.write(0, "task", [("user", user)])
    with calling_with("bob-2"):
        await series.saver.adelete_thread(thread_id(series.thread))
        expect("bob's thread after his delete", await series.latest(), None)
    with calling_with("ada-2"):
        expect("ada's state", (await series.get()).checkpoint["channel_values"], {"user": "ada"})
        expect("ada's writes", await series.written(0), ["ada"])


async def store_settings(harness: Harness) -> None:
    """A store with another isolation is refused; one with another TTL is used."""
    series = Series(harness.saver(), harness.thread())
    await series.put(0)
    shared = series.through(harness.saver(user_isolation=False))
    await expect_error("a read", shared.latest(), mentioning="isolation")
    await expect_error("a write", shared.put(1), mentioning="isolation")
    longer = series.through(harness.saver(item_ttl_seconds=2 * SHORT_TTL_SECONDS))
    await longer.put(2)
    expect("history", await longer.history(), [2, 0])
