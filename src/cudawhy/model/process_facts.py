"""What logs say of a job's processes and nodes: who runs where, and who left how."""

from enum import Enum, auto
from typing import NamedTuple

from cudawhy.model.facts import Origin


class Extent(NamedTuple):
    """One for each log, even one in which nothing went wrong. `origin` is its last line."""

    origin: Origin
    first: Origin
    modified: float | None = None  # of its file


class LastLine(NamedTuple):
    """The last line that bears one rank's or task's label."""

    origin: Origin


class Placement(NamedTuple):
    origin: Origin
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    pid: int | None = None
    gpu: str | None = None
    world: int | None = None
    in_group: bool = False  # the rank and the world are those of a communicator, which may be a part of the job


class Heading(NamedTuple):
    """A launcher says whose traceback follows."""

    origin: Origin
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    pid: int | None = None


class Reporter(Enum):
    FIRST_FAILURE = auto()  # torchrun, of the first worker that it saw end
    TABLE = auto()  # torchrun's summary
    ROOT_CAUSE = auto()  # the last entry of that
    TEARDOWN = auto()  # a launcher is about to end the process itself
    SRUN = auto()
    OTHER = auto()


class Exit(NamedTuple):
    origin: Origin
    reporter: Reporter
    code: int  # below 0 for a signal
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    pid: int | None = None
    tasks: tuple[int, ...] = ()


class Alias(NamedTuple):
    """A pod, an address or an id that stands for a host."""

    origin: Origin
    name: str
    host: str


class NodeEvent(NamedTuple):
    """A scheduler gave a node up, or took it back. `hosts` is empty where it does not say which."""

    origin: Origin
    hosts: tuple[str, ...]
    recovered: bool = False


class Work(NamedTuple):
    """A rank's own count of the collectives in one process group."""

    origin: Origin
    group: str
    enqueued: int
    completed: int


class Absence(NamedTuple):
    """torch names the ranks that it waited for."""

    origin: Origin
    ranks: tuple[int, ...]


class Managed(NamedTuple):
    """The job runs under this scheduler."""

    origin: Origin
    scheduler: str
    job: str | None = None


class Elision(NamedTuple):
    """Some ranks' lines were left out, so a rank that has none here need not have been silent."""

    origin: Origin


ProcessFact = Extent | LastLine | Placement | Heading | Exit | Alias | NodeEvent | Work | Absence | Managed | Elision
