"""The form of a cause's description."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from cudawhy.model.cause import Cause


class Platform(str, Enum):
    LINUX = "Linux"
    WINDOWS = "Windows"
    WSL = "WSL"
    CONTAINER = "container"
    COLAB = "Colab"


class Advice(NamedTuple):
    """A step of a fix. `{pip}` and `{script}` in a command are filled in for the user."""

    text: str
    command: str | None = None
    on: Sequence[Platform] = ()  # everywhere, if empty


ANY_PIP, ANY_SCRIPT = "python -m pip", "YOUR_SCRIPT.py"
UNINSTALL_TORCH = "{pip} uninstall -y torch torchvision torchaudio"
LOOK_AT_THE_MACHINE = (
    "Run `cudawhy check` in the job's environment, or pass the output of `python -m torch.utils.collect_env` with "
    "this log."
)


def filled(command: str, pip: str = ANY_PIP, script: str = ANY_SCRIPT) -> str:
    return command.replace("{script}", script).replace("{pip}", pip)


class CauseInfo(NamedTuple):
    cause: Cause
    meaning: str
    fix: Sequence[Advice]
    next: str  # the step that confirms it
    candidate: str  # the summary where it is one suspect of several


LINUX = (Platform.LINUX,)
WINDOWS = (Platform.WINDOWS,)
WSL = (Platform.WSL,)
CONTAINER = (Platform.CONTAINER,)
COLAB = (Platform.COLAB,)
POSIX = LINUX + WSL + CONTAINER
