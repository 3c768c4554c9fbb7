"""Cards by name, and their generations."""

import re
from functools import cache
from typing import NamedTuple

from cudawhy.tables.rows import Version, rows, version

_WORD = re.compile(r"[a-z0-9]+")
_FILLER = frozenset({"nvidia", "geforce", "tesla", "gpu"})
_OPTIONAL_BRAND = re.compile(r"^(quadro|gtx|rtx)(?=...)")


class Card(NamedTuple):
    name: str
    capabilities: tuple[Version, ...]  # several where several chips share the name


class Generation(NamedTuple):
    name: str
    first_cuda: Version
    last_driver: int | None


def _words(name: str) -> list[str]:
    return [word for word in _WORD.findall(name.lower()) if word not in _FILLER]


@cache
def _by_key() -> dict[str, tuple[str, str]]:
    full = {"".join(_words(row["name"])): (row["name"], row["capabilities"]) for row in rows("cards")}
    short: dict[str, tuple[str, str]] = {}
    for key, (name, capabilities) in full.items():
        alias = _OPTIONAL_BRAND.sub("", key)
        if alias not in short or name.startswith("GeForce"):
            short[alias] = (name, capabilities)
    return short | full


def card_named(text: str) -> Card | None:
    """The card whose name `text` begins with, as people type it ("k80", "RTX2080 Super") or nvidia-smi cuts it."""
    table = _by_key()
    text = re.sub(r"(?i)rtx ?(\d+) pro\b", r"rtx pro \1", text)
    if cut := re.match(r"([\w -]{1,30})\.\.\.", text):
        start = "".join(_words(cut[1]))
        matches = {capabilities for key, (_, capabilities) in table.items() if key.startswith(start)}
        return Card(cut[0], tuple(map(version, matches.pop().split()))) if len(matches) == 1 else None
    words = _words(text)[:8]
    for count in range(len(words), 0, -1):
        if found := table.get("".join(words[:count])):
            return Card(found[0], tuple(map(version, found[1].split())))
    return None


@cache
def generation_of(card: Version) -> Generation | None:
    for row in rows("generations"):
        if version(row["first_capability"]) <= card <= version(row["last_capability"]):
            last_driver = int(row["last_driver"]) if row["last_driver"] else None
            return Generation(row["name"], version(row["first_cuda"]), last_driver)
    return None
