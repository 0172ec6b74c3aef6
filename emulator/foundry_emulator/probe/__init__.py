"""Asking a State Store the contract's open questions, through its public API alone."""
