"""Named scenarios hold a saver to its rules, on the emulator or on any State Store."""
