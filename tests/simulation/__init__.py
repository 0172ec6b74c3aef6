"""A seed chooses savers, faults and crashes, and a model checks them. See docs/simulation.md."""
