"""Leads the code under test to an emulator. The pytest plugin is built on this."""
