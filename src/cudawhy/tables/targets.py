"""What one piece of GPU code was compiled for, and where it runs."""

import re
from typing import NamedTuple

from cudawhy.tables.compatibility import machine_code_runs
from cudawhy.tables.rows import Version, sm

_TARGET = re.compile(r"\b(sm|compute)_([0-9]{2,3})([af]?)\b")


class Target(NamedTuple):
    arch: Version
    ptx: bool
    suffix: str = ""  # "a" runs only on that architecture, and "f" only in its family

    def __str__(self) -> str:
        return (sm(self.arch).replace("sm", "compute") if self.ptx else sm(self.arch)) + self.suffix

    def runs_on(self, card: Version) -> bool:
        if self.suffix == "a":
            return card == self.arch
        return self.arch <= card if self.ptx and not self.suffix else machine_code_runs([self.arch], card)


def targets_in(text: str) -> list[Target]:
    return [Target(divmod(int(arch), 10), kind == "compute", suffix) for kind, arch, suffix in _TARGET.findall(text)]


def cuda_for_ptx(isa: Version) -> Version:
    """The oldest CUDA whose driver compiles that version of PTX (`ptx-history`). Empty before CUDA 11."""
    if len(isa) != 2 or isa < (7, 0):
        return ()
    return (isa[0] + 4, isa[1] + ((8, 6) <= isa < (9, 0)))  # CUDA 12.6 brought no new version
