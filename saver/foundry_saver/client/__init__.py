"""State Store's HTTP contract. Nothing here knows of checkpoints."""
