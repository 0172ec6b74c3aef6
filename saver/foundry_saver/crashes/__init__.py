"""`crash_runs` plays a graph's turns once for each of its writes, and lets the process die at that write."""
