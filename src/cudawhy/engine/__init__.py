"""Runs the rules on the facts at hand, and ranks what they find. It names no rule."""
