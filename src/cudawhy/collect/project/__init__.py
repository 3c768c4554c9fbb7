"""Reads what a project asks to have installed."""
