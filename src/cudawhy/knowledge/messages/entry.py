"""The form of a catalogue entry, and the language of its patterns.

A pattern is a lower-case regular expression, written with the spaces and quotes that the library prints. It is
matched with those taken out of both sides, so a gap such as `.{0,40}` counts other characters only, and crosses lines.
Its longest plain run is its trigger: the literal that a long log is searched for.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.steps import Step


class Role(Enum):
    FAULT = auto()  # names its cause
    SYMPTOM = auto()  # has several causes, and yields to any fault
    VICTIM = auto()  # what a process prints when another one has failed
    STATE = auto()  # describes the machine, whatever became of the job
    CLUE = auto()  # means something only beside another message
    HARMLESS = auto()  # looks fatal; hides what later entries would match inside it


class Message(NamedTuple):
    key: str
    role: Role
    causes: Sequence[Cause]  # the first gets `confidence`, and the others are possible
    summary: str
    patterns: Sequence[str] = ()
    source: str = ""  # who prints it: keys of sources.tsv
    codes: Sequence[str] = ()  # names in error_codes.tsv that mean the same
    confidence: Confidence = Confidence.CERTAIN
    detail: str | None = None  # replaces the summary where the pattern captured all its {names}
    fix: Sequence[Step] = ()  # replaces the cause's own steps
    next: str | None = None
    sticky: bool = False  # every later CUDA call of the process fails
    disabling: bool = False  # leaves the GPU unusable even when printed as a warning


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
