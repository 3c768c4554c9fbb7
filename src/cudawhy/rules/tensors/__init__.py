"""Faults in a program's tensors: their values, shapes, types and devices."""
