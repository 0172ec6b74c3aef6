"""Work on whole threads. It assumes that runs are going on, and can be run again if it is cut short."""
