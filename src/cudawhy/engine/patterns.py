"""The language of the catalogue's patterns.

A pattern is a lower-case regular expression, written with the spaces and quotes that the library prints. It is
matched with those taken out of both sides, so a gap such as `.{0,40}` counts other characters only, and crosses lines.
Its longest plain run is its trigger: the literal that a long log is searched for.
"""

import re

_TOKEN = re.compile(
    r"([a-z0-9_ ,:;=/!#%~<>&-]+)(?![?*+{])|\\([^a-z])(?![?*+{])|(\()|(\))|\[(?:\\.|[^\]])*\]|\{[\d,]*\}|\\?."
)
_CHOICE = re.compile(r"(?<!\\)\((?:\?:|\?P<\w+>|(?!\?))((?:[^()\\]|\\.)*)\)(\?)?")
_UNMATCHED = re.compile(r"""(?:[ '`]|\\?")\??""")
_RARE_ENOUGH = 16


def triggers_of(pattern: str) -> list[str]:
    """Literals of which every match holds one. A short one is lengthened by spelling out a choice in the pattern."""
    best = [_longest_run(pattern)]
    if len(best[0]) < _RARE_ENOUGH:
        for choice in _CHOICE.finditer(pattern):
            options = choice[1].split("|") + [""] * bool(choice[2])
            runs = [_longest_run(pattern[: choice.start()] + option + pattern[choice.end() :]) for option in options]
            best = max(best, list(dict.fromkeys(runs)), key=lambda literals: min(map(len, literals)))
    return best


def _longest_run(pattern: str) -> str:
    """A quote ends a run, since it is often escaped. So do two spaces, which stand for many."""
    runs, depth = [""], 0
    for plain, escaped, opening, closing in _TOKEN.findall(pattern):
        depth += bool(opening) - bool(closing)
        if depth == 0 and (plain or escaped not in "'\"`"):
            runs[-1] += plain or escaped
        else:
            runs.append("")
    return max((part.strip() for run in runs for part in run.split("  ")), key=len)[:40].strip()


def packed(pattern: str) -> str:
    return _UNMATCHED.sub("", pattern)
