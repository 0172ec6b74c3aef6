"""The inspector's pages show what an emulator holds and what it was asked.

Looking changes nothing: a page meets no fault, leaves no journal entry and removes no expired item.
"""
