"""The answer of `causes`."""

from dataclasses import dataclass

from cudawhy.model.diagnosis import Cause, Diagnosis
from cudawhy.model.steps import Advice, Step


@dataclass(frozen=True)
class Remedy:
    text: str
    command: str | None
    on: tuple[str, ...] | None  # the systems; None for all


@dataclass(frozen=True)
class CauseEntry:
    id: Cause
    layer: str
    meaning: str
    fix: tuple[Remedy, ...]
    next: str

    @property
    def steps(self) -> list[Step]:
        return [Advice(f"[{', '.join(one.on)}] {one.text}" if one.on else one.text, one.command) for one in self.fix]


@dataclass(frozen=True)
class CodeEntry:
    name: str
    meaning: str
    next: str


@dataclass(frozen=True)
class Reference(Diagnosis):
    causes: tuple[CauseEntry, ...] = ()
    code: CodeEntry | None = None
