"""Runs the rules on the facts at hand, and ranks what they find. It imports no rule."""
