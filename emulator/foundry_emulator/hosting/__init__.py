"""Gives a hosted agent what the platform would: its variables, a gateway, and a watched process."""
