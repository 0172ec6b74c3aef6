"""Implements `crash_runs`. `runs` is the way in, and `crash` explains what a crash loses."""
