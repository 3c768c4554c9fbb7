"""What a report shows around the answer. It is no part of the JSON document."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    """Of the environment, such as the driver."""

    name: str
    text: str
    at_fault: bool = False


@dataclass(frozen=True)
class Excerpt:
    source: str
    lines: tuple[tuple[int, str], ...]  # numbered, with gaps
    length: int  # of the whole source, in lines


@dataclass(frozen=True)
class ReportContext:
    environment: tuple[Part, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    unshown: str = ""  # other lines of the logs, which may tell that a word in the shown ones is a name or a secret
