"""Flags that tie a build to the cards, the toolkit or the C++ of its day."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cudawhy.tables.rows import Version, dotted, sm

# An architecture with a suffix, such as sm_90a, is one that the kernels need, and is not matched.
_ONE = r"(?:sm|compute)_\d{2,3}\b"
_SOME = rf"{_ONE}(?:,{_ONE})*"
_CODES = rf"""(?:\[{_SOME}\]|\\"{_SOME}\\"|"{_SOME}"|'{_SOME}'|{_SOME})"""
_PAIR = rf"arch={_ONE},code={_CODES}"
_GAP = r"(?:[ \t]|\\\n)+"
_FLAG = (
    rf"""(?:(?:-gencode|--generate-code)(?:=|{_GAP})(?:{_PAIR}|"{_PAIR}"|'{_PAIR}')"""
    rf"|(?:-arch|--gpu-architecture|-code|--gpu-code)(?:=|{_GAP}){_CODES}|-arch=native)"
)
ARCH_FLAGS = re.compile(rf"(?<![\w-]){_FLAG}(?:{_GAP}{_FLAG})*(?![\w$])")
ANY_ARCH = re.compile(r"\b(?:sm|compute)_(?:\d{2,3}\b|[$%{])")
OLD_STANDARD = re.compile(r"(?<![\w-])--?std[= ](?:c|gnu)\+\+(?:0x|11|1y|14)\b")
TOOLKIT = re.compile(r"(?<![\w/}).])/(?:usr/local|opt)/cuda(?P<release>-\d+(?:\.\d+)*)?(?![\w.-])")
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
NATIVE = "-arch=native"
_CHOSEN = re.compile(r"--generate-code=arch=compute_(\d+),code=sm_\1")


class Target(NamedTuple):
    """The cards to build for. With none, the build chooses."""

    cards: Sequence[Version]

    @property
    def flags(self) -> list[str]:
        return [f"--generate-code=arch={sm(card).replace('sm', 'compute')},code={sm(card)}" for card in self.cards]

    @property
    def arch_list(self) -> str:
        return ";".join(map(dotted, self.cards))

    @property
    def described(self) -> str:
        return ", ".join(map(sm, self.cards)) or "the card that the build finds"

    def keeps(self, flags: Sequence[str]) -> bool:
        """What an earlier port wrote stays until another card is named."""
        if self.cards:
            return list(flags) == self.flags
        return all(flag == NATIVE or _CHOSEN.fullmatch(flag) for flag in flags)

    @property
    def change(self) -> str:
        return f"fixed GPU architectures give way to {self.described}"
