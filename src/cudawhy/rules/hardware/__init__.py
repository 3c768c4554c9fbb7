"""Faults of a GPU, its links and its node."""
