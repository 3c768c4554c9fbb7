"""The rules for many nodes at once."""
