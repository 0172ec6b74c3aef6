"""State Store's HTTP contract: requests in, responses out."""
