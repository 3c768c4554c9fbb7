"""The language of the catalogue's patterns.

A pattern is a lower-case regular expression, written with the spaces and quotes that the library prints. It is
matched with those taken out of both sides, so a gap such as `.{0,40}` counts other characters only, and crosses lines.
Its longest plain run is its trigger: the literal that a long log is searched for.
"""

import re

_UNMATCHED = re.compile(r"""(?:[ '`]|\\?")\??""")


def packed(pattern: str) -> str:
    return _UNMATCHED.sub("", pattern)
