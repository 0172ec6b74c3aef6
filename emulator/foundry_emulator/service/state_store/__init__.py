"""State Store's HTTP contract: stores and their items."""
