"""Serves the emulator and its controls over HTTPS, and forwards what it does not emulate."""
