"""Faults of a job with several processes."""
