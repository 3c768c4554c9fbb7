"""Whether a message was raised, warned about, handled, or merely quoted in source code."""

import re
from functools import lru_cache

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.facts import Level

_REACH = 400
# These are searched in a passage's shape, so none may name a digit.
_SEVERITY = re.compile(
    r"(?P<logged>(?<![\w=])(?:WARNING|INFO|DEBUG)\b|(?<!NCCL )(?<![\w=])WARN\b|(?:^|[\[ ])W(?:\d{3,4}| \w+[/.]))"
    r"|(?P<warned>[Ww]arning[:\]]|\bwarn\()"
    r"|(?P<raised>\w(?:Error|Exception): )"
    r"|(?P<failed>\bERROR\b|\bFATAL\b|NCCL WARN|Traceback \(most|File \"|terminate called|what\(\):|\[E\d* "
    r"|NVRM|block: \[)"
)
# WARN is NCCL's highest level. The line may be wrapped, and NCCL 2.3 left out its own name.
_NCCL_FAILURE = re.compile(r"(?:NCCL|\[\d+\]\s\S+:\d+)\sWARN\s(?:(?!INFO)[^\n]){0,160}\n?.$")
_RECOVERY = re.compile(
    r"(?i)\b(?:retrying|will retry|falling back|fall(?:s)? back to|skipping (?:this |the )?(?:batch|step|sample)"
    r"|attempting to recover|(?:reducing|halving|decreasing) (?:the )?batch.size|trying (?:again|batch size))"
)
_SOURCE_CODE = re.compile(
    r"(?:(?:\braise [\w.]+|\bwarn(?:ing)?|\bprint|_CHECK|_ERROR|\bmatch=|_ASSERT\w*)\((?:[^\"'()]{0,40},)?|\bif"
    r"|\belif| or| and|==)"
    r"\s?(?:\d+\s)?[fr]?[\"'][^\"']{0,200}$"
    r"|(?:^|\s)\d{1,5}\sf?\"[^\"]{0,200}$"
    r"|\b(?:except|raise|class|isinstance\(\w+,)\s\(?[\w.]{0,40}\Z"
    r"|(?i:\b(?:if|when|should) you (?:get|see|hit|encounter|experience|run into|face))[^.\n]{0,40}$"
    r"|\bgrep(?: -\w+)* [\"'][^\"']{0,80}$"
)


_SOURCE_MARKS = ('"', "'", "except", "raise", "class ", "isinstance", "you ")


def is_quoted_source(passage: Passage, start: int) -> bool:
    """Advice names errors that might come, and IPython and rich show source lines with messages never raised."""
    return _ends_in_source(passage.shape[max(start - 260, 0) : start])


@lru_cache(maxsize=512)
def _ends_in_source(before: str) -> bool:
    quoted = _SOURCE_CODE.search(before) if any(mark in before for mark in _SOURCE_MARKS) else None
    return quoted is not None and not re.search(r"\w(?:Error|Exception): ", quoted[0])


def level_at(passage: Passage, start: int, end: int) -> Level:
    line, line_start = passage.line_at(start)
    first = max(line_start, start - _REACH)
    lead = max(min(first - 9, start - 200), 0)
    text = passage.shape[lead : max(min(end + 150, line_start + len(line.text)), start + 1)]
    return _level(text, first - lead, start - lead, line.warning)


@lru_cache(maxsize=512)
def _level(text: str, first: int, start: int, of_a_warning: bool) -> Level:
    """The message is at `start`, and what counts of its line begins at `first`."""
    if _RECOVERY.search(text[max(first, start - 150) :]):
        return Level.HANDLED
    if text.endswith("Warning:\n", 0, first):
        return Level.WARNING
    if _NCCL_FAILURE.search(text, max(start - 200, 0), start + 1):
        return Level.ERROR
    state = "logged" if of_a_warning else None
    for marker in _SEVERITY.finditer(text[first:start]):
        # A logged warning may quote the exception that it caught.
        if not (marker.lastgroup == "raised" and state == "logged" and marker.start() < 200):
            state = marker.lastgroup
    return Level.WARNING if state in ("logged", "warned") else Level.ERROR
