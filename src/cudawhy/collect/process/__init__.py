"""Wiring for `run` and `guard`."""
