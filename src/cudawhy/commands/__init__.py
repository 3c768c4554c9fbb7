"""Wires each command: collects its facts, runs the rules, and words the answer."""
