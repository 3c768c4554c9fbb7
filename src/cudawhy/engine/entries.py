"""The forms in which a file under rules/ declares a cause or a message."""

from collections.abc import Sequence
from enum import Enum, Flag, IntEnum, auto
from typing import Literal, NamedTuple

from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Action, Confidence
from cudawhy.model.steps import Step

Layer = Literal["program", "install", "node", "cluster"]


class Trait(Flag):
    """What the engine needs to know of a cause in order to weigh it against others."""

    NONE = 0
    OFTEN_CAUGHT = auto()  # programs print this error and go on
    DISABLES_CUDA = auto()  # torch may only warn of it, and then use the CPU
    NEEDS_NEW_TORCH = auto()
    OF_ONE_ADD_ON = auto()  # only the kernel that is launched, or the module that is imported, fails
    FAILS_WITHOUT_A_GPU = auto()  # so a rehearsal that meets it has found a real fault
    DAMAGED_GPU = auto()
    BREAKS_LINKS = auto()  # the GPUs at the other ends then report errors too
    REMOVES_GPU = auto()  # a job sees fewer
    UNSPECIFIC = auto()  # says that a GPU is gone, and not why
    SLOWS_ONLY = auto()
    GPU_IS_HEALTHY = auto()  # but this process cannot have it
    MIMICS_LOST_GPU = auto()  # a node that has lost a GPU gives the same error
    MIMICS_DAMAGED_GPU = auto()
    SEEN_BY_VICTIMS = auto()  # the ranks that report it are not those at fault
    OF_NO_GPU = auto()  # but of a host or its network


class CauseInfo(NamedTuple):
    cause: Cause
    layer: Layer
    meaning: str
    candidate: str  # the summary where it is one suspect of several
    fix: Sequence[Step]
    next: str  # the step that confirms it
    next_after_check: str | None = None  # the same, for someone who has run `check`
    traits: Trait = Trait.NONE
    action: Action | None = None  # where it is not the usual one for its layer
    parts: str = ""  # of the environment, which a report marks as at fault
    guard_shows: str = ""  # the kind of bad value, where `run` can stop at it


class Role(Enum):
    """In the order in which messages of equal priority claim their words."""

    HARMLESS = auto()  # looks fatal; hides whatever else would match inside it
    CLUE = auto()  # means something only beside another message
    FAULT = auto()  # names its cause
    STATE = auto()  # describes the machine, whatever became of the job
    SYMPTOM = auto()  # has several causes, and yields to any fault
    VICTIM = auto()  # what a process prints when another one has failed


class Priority(IntEnum):
    """Where two messages match the same words, the higher wins."""

    FALLBACK = auto()
    GENERAL = auto()
    NORMAL = auto()
    SPECIFIC = auto()


class Message(NamedTuple):
    key: str
    role: Role
    causes: Sequence[Cause]  # the first gets `confidence`, and the others are possible
    summary: str
    patterns: Sequence[str]
    source: str  # who prints it: keys of sources.tsv
    codes: Sequence[str] = ()  # names in error_codes.tsv that mean the same
    confidence: Confidence = Confidence.CERTAIN
    priority: Priority = Priority.NORMAL
    detail: str | None = None  # replaces the summary where the pattern captured all its {names}
    phrases: str = ""  # the captured names whose values may have spaces
    fix: Sequence[Step] = ()  # replaces the cause's own steps
    next: str | None = None
    action: Action | None = None  # likewise
    sticky: bool = False  # every later CUDA call of the process fails
    disabling: bool = False  # leaves the GPU unusable even when printed as a warning


class Stage(Enum):
    """The questions that rules answer, from the machine up. A command runs those that it needs, in this order."""

    DRIVER_START = auto()
    GPU_COUNT = auto()
    GPU_HEALTH = auto()
    SCHEDULER = auto()
    KERNEL_LOG = auto()
    OTHER_MAKER = auto()
    CARDS = auto()
    CPU_BUILD = auto()
    CARD_AND_BUILD = auto()
    PINS = auto()
    CARD_AND_DRIVER = auto()
    DRIVER_AND_BUILD = auto()
    INSTALLABLE = auto()
    LIBRARIES = auto()
    WHEELS = auto()
    TRIAL = auto()
    EXTENSIONS = auto()
    GPU_CODE = auto()
    TOOLCHAIN = auto()
    OLD_SOURCES = auto()
    XIDS = auto()
    NOTES = auto()


def _stages(first: Stage, last: Stage) -> list[Stage]:
    return [stage for stage in Stage if first.value <= stage.value <= last.value]


MACHINE_STAGES = _stages(Stage.DRIVER_START, Stage.KERNEL_LOG)
VERSION_STAGES = _stages(Stage.OTHER_MAKER, Stage.INSTALLABLE)
