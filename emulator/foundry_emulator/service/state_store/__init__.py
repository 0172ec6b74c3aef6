"""Emulates State Store's HTTP contract for stores and their items."""
