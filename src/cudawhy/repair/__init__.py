"""Chooses what to install or change, and words it for the user's shell and interpreter."""
