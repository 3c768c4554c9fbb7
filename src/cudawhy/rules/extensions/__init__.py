"""Compiled packages, and the tools that build them."""
