"""A page that shows what an emulator holds and what it was asked."""
