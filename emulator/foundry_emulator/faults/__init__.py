"""Injects repeatable faults. A rule chooses requests, and its effect says what happens to them."""
