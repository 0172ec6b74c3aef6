"""Keeps stores, items, responses and conversations in SQLite."""
