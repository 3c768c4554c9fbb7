"""The answer that every command gives."""

from dataclasses import dataclass, field
from enum import Enum

from cudawhy.model.cause import Cause
from cudawhy.model.facts import Topic
from cudawhy.model.report_context import ReportContext
from cudawhy.model.steps import Step, internal

UNDECIDED = 3  # the exit code where nothing was found, but 0 would claim too much


class Confidence(str, Enum):
    CERTAIN = "certain"  # the evidence admits nothing else
    LIKELY = "likely"  # the best reading
    POSSIBLE = "possible"  # one of several, and `next` tells them apart

    def __str__(self) -> str:
        return self.value


class Action(str, Enum):
    RETRY = "retry"
    RESET = "reset"  # the GPU
    REBOOT = "reboot"
    REPLACE = "replace"
    FIX_CODE = "fix-code"
    FIX_INSTALL = "fix-install"
    FIX_SETUP = "fix-setup"  # a setting of the job, the node or the network
    INVESTIGATE = "investigate"  # the evidence does not say, and `next` will

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Evidence:
    source: str
    line: int | None
    text: str
    remark: str | None = None
    repeats: int = 0
    is_consequence: bool = internal(False)  # it follows from the fault, and does not prove it


@dataclass(frozen=True)
class Location:
    file: str
    line: int


@dataclass(frozen=True)
class Finding:
    cause: Cause
    confidence: Confidence
    summary: str
    location: Location | None = None
    host: str | None = None
    rank: int | None = None
    ranks: tuple[int, ...] | None = None
    gpu: str | None = None
    evidence: tuple[Evidence, ...] = ()
    fix: tuple[Step, ...] = ()
    next: str | None = None
    action: Action | None = None  # given for jobs of several ranks, and for many nodes
    topics: tuple[Topic, ...] = internal(())  # the settings that it holds against each other
    subjects: tuple[str, ...] = internal(())  # the cards, packages or libraries that it is about
    guard_gain: str = internal("")  # the rest of `next`, where that starts with how to switch the guard on


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...] = ()
    unexplained: tuple[Evidence, ...] = ()
    notes: tuple[str, ...] = ()
    unread: tuple[str, ...] = field(default=(), kw_only=True)  # the inputs that were not read in full
    ending: str | None = field(default=None, kw_only=True)  # what ended the job, where there is no finding
    note_on_the_ending: str | None = field(default=None, kw_only=True, compare=False, repr=False)  # among `notes`
    report_context: ReportContext = field(default=ReportContext(), kw_only=True, compare=False, repr=False)

    @property
    def all_evidence(self) -> tuple[Evidence, ...]:
        return (*(one for finding in self.findings for one in finding.evidence), *self.unexplained)

    @property
    def failed(self) -> bool:
        return bool(self.findings or self.unexplained)

    @property
    def undecided(self) -> bool:
        """Whether finding nothing would fall short of an all-clear."""
        return bool(self.unread)

    @property
    def exit_code(self) -> int:
        return 1 if self.failed else UNDECIDED if self.undecided else 0
