"""The rules of `check`. Each looks at a `Scene`, and yields findings, notes and doubts."""
