"""Emulates conversations, which a caller creates at the front door and an agent's responses then join."""
