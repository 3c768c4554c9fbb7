"""Turns the world into facts: logs, a machine, a project, a cluster, or a running program."""
