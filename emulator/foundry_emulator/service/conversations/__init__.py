"""Conversations, which a caller creates at the platform's front door and an agent's responses then join."""
