"""Responses storage, where a hosted agent keeps its responses and their items. It has no public contract."""
