"""Two reports of exhausted RAM that are a single word, and so depend on their place in the line."""

from collections.abc import Iterator

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.facts import Signal

TRIGGERS = ("killed", "memoryerror")
# Alone on its line, glued to a progress bar, or the last word of a paste.
_KILLED = r"(?m)(?:^|(?<=\]))Killed$|(?<=\]\s)Killed\Z|\bzsh: killed |^\[\d+\][+-]? (?:\d+ )?[Kk]illed "


def read(passage: Passage) -> Iterator[Signal]:
    for match in passage.find("killed", _KILLED):
        yield Signal(passage.origin(match.start()), "killed")
    for match in passage.find("memoryerror", r"(?m)^MemoryError$|(?<=\s)MemoryError\Z"):
        yield Signal(passage.origin(match.start()), "host-allocation")
