"""Savers, faults and crashes from a seed, checked against a model. docs/simulation.md explains it."""
