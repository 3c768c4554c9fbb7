"""Causes, messages and rules, by topic. They touch no file, process or clock."""
