"""The form of a cause's description."""

from collections.abc import Sequence
from typing import NamedTuple

from cudawhy.model.cause import Cause
from cudawhy.model.steps import Step

UNINSTALL_TORCH = "{pip} uninstall -y torch torchvision torchaudio"
LOOK_AT_THE_MACHINE = (
    "Run `cudawhy check` in the job's environment, or pass the output of `python -m torch.utils.collect_env` with "
    "this log."
)


class CauseInfo(NamedTuple):
    cause: Cause
    meaning: str
    fix: Sequence[Step]
    next: str  # the step that confirms it
    candidate: str  # the summary where it is one suspect of several
