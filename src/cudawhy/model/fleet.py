"""The answer of `preflight`, and of `explain` for several snapshots."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from cudawhy.model.checkup import Checkup
from cudawhy.model.diagnosis import Cause
from cudawhy.model.hostlist import folded


def abridged(names: Iterable[str], room: int = 100) -> str:
    """Nodes, for a sentence. Names that do not fold could fill a screen."""
    names = list(names)
    text = folded(names)
    return text if len(text) <= room or len(names) < 2 else f"{min(names)} and {len(names) - 1:,} more"


class Health(str, Enum):
    FAULTY = "faulty"
    UNCHECKED = "unchecked"  # it gave no answer, or too little to judge by
    HEALTHY = "healthy"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class NodeResult:
    name: str
    state: Health
    causes: tuple[Cause, ...] = ()
    gpus: int | None = None  # those that CUDA sees
    advertised: int | None = None
    card: str | None = None
    driver: str | None = None
    torch: str | None = None
    nccl: str | None = None
    cordoned: bool = False


@dataclass(frozen=True)
class FleetCheckup(Checkup):
    nodes: tuple[NodeResult, ...] = ()


class PreflightError(RuntimeError):
    """Some node is not fit to start. The message is the whole answer as text."""

    def __init__(self, message: str, diagnosis: FleetCheckup) -> None:
        super().__init__(message, diagnosis)  # both, so that it survives the pickling between Ray's processes
        self.diagnosis = diagnosis

    def __str__(self) -> str:
        return str(self.args[0])
