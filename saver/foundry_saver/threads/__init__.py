"""The saver's logic: what to read and write for a thread, and in which order."""
