"""Emulates Responses storage, where a hosted agent keeps its responses. It has no public contract."""
