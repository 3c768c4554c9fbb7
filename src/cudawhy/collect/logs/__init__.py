"""Bytes to facts: open, unwrap, scan and read."""
