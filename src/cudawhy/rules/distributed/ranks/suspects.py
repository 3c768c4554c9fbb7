"""The ranks that the others waited for, and the words for a set of ranks."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from cudawhy.model.diagnosis import Evidence, Location
from cudawhy.model.hostlist import ranges
from cudawhy.model.text import counted

_MAX_LISTED = 40


class Manner(Enum):
    ABSENT = auto()  # they never came to the collective
    STUCK = auto()  # inside it, which is the GPU's or the link's doing
    AT_ODDS = auto()  # they came with another call


@dataclass(frozen=True)
class Suspects:
    ranks: tuple[int, ...]
    summary: str
    evidence: tuple[Evidence, ...] = ()
    next: str | None = None
    location: Location | None = None
    proven: bool = False  # by counters or torch's own word, not by silence
    host: str | None = None
    manner: Manner = Manner.ABSENT


def named(ranks: Collection[int]) -> str:
    """As in `rank 3`, `ranks 8-15` or, where the list would be long, `212 ranks`."""
    listed = ranges(ranks)
    if len(ranks) == 1:
        return f"rank {listed}"
    return f"ranks {listed}" if len(listed) <= _MAX_LISTED else counted(len(ranks))
