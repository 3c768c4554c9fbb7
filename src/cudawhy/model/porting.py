"""The answer of `port`."""

from dataclasses import dataclass

from cudawhy.model.diagnosis import Diagnosis, Finding
from cudawhy.model.steps import Step


@dataclass(frozen=True)
class Change:
    file: str  # from the ported folder, with forward slashes
    line: int | None  # before the change; None for a whole file
    text: str


@dataclass(frozen=True)
class Porting(Diagnosis):
    """Its findings are what still stops the project: changes not yet written, and what must be ported by hand."""

    summary: str = ""
    changes: tuple[Change, ...] = ()
    written: bool = False
    steps: tuple[Step, ...] = ()
    patch: str | None = None  # bytes that are not UTF-8 are held as by errors="surrogateescape"

    @property
    def by_hand(self) -> tuple[Finding, ...]:
        return self.findings[1:] if self.changes and not self.written else self.findings

    @property
    def to_do(self) -> tuple[Step, ...]:
        return self.findings[0].fix if self.changes and not self.written else self.steps
