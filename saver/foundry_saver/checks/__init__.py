"""Named scenarios that hold a saver to its rules, on the emulator or on any State Store."""
