"""Runs inside the user's program, in any Python from 3.8, and hands over what it sees as plain JSON.

It is loaded by path where cudawhy is not installed, so every import within it is relative.
"""

ATTACHED = "cudawhy_record"  # the attribute in which the guard's exception holds its record
