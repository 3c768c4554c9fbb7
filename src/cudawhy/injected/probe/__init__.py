"""Runs in someone else's interpreter, and only observes. It may use the standard library of Python 3.6 and no more."""
