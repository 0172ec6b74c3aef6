"""Decides when a row whose time is up leaves the database.

Most databases follow the emulator's clock alone. The embedded one holds a developer's real threads, so a
row leaves it only once it has also expired by real time. Until then, a moved clock only hides the row.
"""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Expiry:
    """Each method takes `now` from the emulator's clock."""

    by_real_time: bool

    def start(self, now: int) -> int:
        """Return the time from which the file counts the TTL of a row that is written now."""
        return max(now, int(time.time())) if self.by_real_time else now

    def removal_time(self, now: int) -> int:
        """Return the latest `expires_at` of the rows that are to be deleted."""
        return min(now, int(time.time())) if self.by_real_time else now

    def hides(self, now: int) -> bool:
        """Tell whether rows may have expired for this emulator's clients and still be in the file."""
        return self.by_real_time and abs(now - int(time.time())) > 1

    def hidden_until(self, now: int, ttl_seconds: int) -> int:
        """Return the latest `updated_at` of the rows that clients must not see, or -1 if they see all."""
        return now - ttl_seconds if ttl_seconds > 0 and self.hides(now) else -1
