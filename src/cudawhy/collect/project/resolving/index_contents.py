"""Which wheels of torch an index holds, as far as its address tells."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cudawhy.collect.project.resolving.releases import releases
from cudawhy.model.pins import Index, Role
from cudawhy.tables.builds import builds, plain_default
from cudawhy.tables.indexes import LONG_TERM_RELEASE, is_tagged
from cudawhy.tables.rows import Version, dotted

_PYPI = re.compile(
    r"https?://(pypi\.(python\.)?org|pypi\.(douban|doubanio)\.com|pypi\.[\w.]*\.edu\.cn|"
    r"(mirrors?|repo)\.[\w.-]+(/\w+)?/pypi)(/|$)"
)
_PYTORCH = re.compile(r"(?:(download(?:-r2)?\.pytorch\.org/whl)|/pytorch[-_/](?:wheels|whl))(?:/+(.*)|$)")
_TAG = re.compile(r"(?<![a-z])(cu\d+|cpu|rocm[\d.]*\d|xpu)")
_VENDOR = re.compile(r"jetson|redist/jp|jp\d|rocm|radeon|intel|habana|(?<![a-z])(py)?torch(?![-_]?\d)|\$")
_LAST_ON_THE_PAGE = (2, 3, 1)  # torch_stable.html was not kept up
_OTHER_DEVICES = {"rocm": (1, 7, 1), "xpu": (2, 6)}


class Offer(NamedTuple):
    torch: Version
    tag: str
    pythons: tuple[Version, Version]
    tagged: bool  # whether the wheel's own version holds the tag
    place: Index | None = None  # None for PyPI, where no line names it

    @property
    def version(self) -> str:
        return str(self) if self.tagged else dotted(self.torch)

    def __str__(self) -> str:
        return f"{dotted(self.torch)}+{self.tag}"


def is_pypi(index: Index) -> bool:
    return bool(_PYPI.match(index.url))


def is_pytorch(index: Index) -> bool:
    return bool(_PYTORCH.search(index.url))


def may_hold_torch(index: Index) -> bool:
    """An unknown index beside PyPI is nearly always there for other packages."""
    return index.role is not Role.DIRECT and (is_pytorch(index) or bool(_VENDOR.search(index.url)))


def index_tag(index: Index) -> str:
    tag = _TAG.search(index.url.partition("://")[2].partition("/")[2])
    return tag[1] if tag else ""


def on_pypi(system: str, index: Index | None = None) -> list[Offer]:
    pythons = {(build.torch, build.tag): build.pythons for build in builds() if build.system == system}
    tags = ((torch, plain_default(torch, system)) for torch in releases())
    return [Offer(torch, tag, pythons.get((torch, tag), releases()[torch]), False, index) for torch, tag in tags if tag]


def offers(index: Index, system: str, wanted_tag: str = "") -> list[Offer] | None:
    """None where the tables cannot tell."""
    if not index.url or is_pypi(index):
        return on_pypi(system, index) if index.url and index.role is not Role.LINKS else []
    found = _PYTORCH.search(index.url)
    if not found or re.search(r"nightly|test|auto|variant|\$", path := found[2] or ""):
        return None
    tag = index_tag(index)
    if tag.startswith("cu") and all(build.tag != tag for build in builds()):
        return None
    is_page = path.endswith(".html") or path.rstrip("/").rpartition("/")[2] == "torch"
    if found[1] and is_page != (index.role is Role.LINKS) and index.role is not Role.EXPLICIT:
        return []  # an index's front page links to no wheel, and a page of links has no folder for torch
    return [
        Offer(torch, own, pythons, is_tagged(torch, own), index)
        for torch, own, pythons in _published(system, (tag, wanted_tag))
        if tag in ("", own)
        and (torch == LONG_TERM_RELEASE) == ("lts" in path)
        and (torch <= _LAST_ON_THE_PAGE or path != "torch_stable.html")
    ]


def _published(system: str, tags: tuple[str, ...]) -> Iterator[tuple[Version, str, tuple[Version, Version]]]:
    """Every wheel's release, tag and Pythons. The tables lack other makers' tags, so those are taken from `tags`."""
    yield from ((build.torch, build.tag, build.pythons) for build in builds() if build.system == system)
    yield from ((torch, "cpu", pythons) for torch, pythons in releases().items())
    for device, first in _OTHER_DEVICES.items():
        tag = next((tag for tag in tags if tag.startswith(device)), device)
        if system == "linux" or device == "xpu":
            yield from ((torch, tag, pythons) for torch, pythons in releases().items() if torch >= first)
