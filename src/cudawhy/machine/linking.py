"""What a loader would make of torch and of each extension. Linux and Windows each have their own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from cudawhy.model.machine import Lack


class Choice(NamedTuple):
    name: str
    path: str
    found_by: str
    entry: str


class Linking(Protocol):
    chosen: list[Choice]  # the libraries that come with torch
    lacks: list[Lack]

    def lacks_of(self, extension: str, elsewhere: Mapping[str, Sequence[str]]) -> list[Lack]:
        """Once torch is imported. `elsewhere` lists files by name that a package may load by itself beforehand."""


def one_for_all(file: str, symbols: Sequence[str], provider: str = "") -> list[Lack]:
    return [Lack(file, "symbol", symbols[0], provider, len(symbols))] if symbols else []
