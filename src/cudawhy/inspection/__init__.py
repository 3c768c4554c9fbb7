"""Wires `check` together: looks at a machine, and hands what it saw, now or in a snapshot, to the rules."""
