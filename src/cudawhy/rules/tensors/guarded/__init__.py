"""Words what was seen inside a program."""
