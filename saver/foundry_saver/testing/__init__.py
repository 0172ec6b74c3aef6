"""What users test with: the pytest plugin, the checks, and `crash_runs`."""
