"""Stores and items in SQLite."""
