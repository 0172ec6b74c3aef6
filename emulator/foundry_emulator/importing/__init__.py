"""Bringing the official SDK's local files into a database."""
