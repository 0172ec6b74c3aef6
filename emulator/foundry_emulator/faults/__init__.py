"""Repeatable faults: which requests a rule hits, and what it does to them."""
