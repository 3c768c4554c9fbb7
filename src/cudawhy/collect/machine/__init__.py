"""Reads the programs and libraries that are installed on a machine."""
