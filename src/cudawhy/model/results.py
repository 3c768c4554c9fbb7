"""What a rule can give."""

from collections.abc import Iterable
from typing import NamedTuple, NewType

from cudawhy.model.diagnosis import Cause, Confidence, Evidence, Finding
from cudawhy.model.facts import Topic
from cudawhy.model.steps import Step


class Doubt(NamedTuple):
    """Something that decides the verdict could not be judged."""

    text: str


class Note(NamedTuple):
    text: str
    on_a_fault: bool = False  # so it is shown though the build is to be replaced


Result = Finding | Note | Doubt | Evidence  # evidence by itself is an error that no rule explains
Found = NewType("Found", list[Finding])  # by the rules that ran before


def findings_in(results: Iterable[Result]) -> list[Finding]:
    return [result for result in results if isinstance(result, Finding)]


def mismatch(
    cause: Cause,
    summary: str,
    *topics: Topic,
    confidence: Confidence = Confidence.CERTAIN,
    fix: Iterable[Step] | None = None,
) -> Finding:
    """Settings that do not go together. They become its evidence, and with no `fix` it gets the cause's own."""
    return Finding(cause, confidence, summary, fix=tuple(fix or ()), topics=topics)


def in_doubt(results: Iterable[Result]) -> list[Result]:
    """Where no job has failed, a mismatch that is merely possible is a doubt."""
    return [
        Doubt(one.summary) if isinstance(one, Finding) and one.topics and one.confidence is Confidence.POSSIBLE else one
        for one in results
    ]


def texts_of(results: Iterable[Result], kind: type[Note | Doubt] = Note) -> list[str]:
    return [result.text for result in results if isinstance(result, kind)]
