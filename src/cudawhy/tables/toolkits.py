"""CUDA releases: the drivers that they need, and the cards and compilers that they take."""

from functools import cache
from typing import NamedTuple

from cudawhy.tables.rows import Version, rows, version

_FIRST_MSC_VER = {1600: 2010, 1700: 2012, 1800: 2013, 1900: 2015, 1910: 2017, 1920: 2019, 1930: 2022, 1950: 2026}


class Toolkit(NamedTuple):
    cuda: Version
    driver: dict[str, Version]  # by system: the one it came with, which its PTX needs
    oldest_arch: Version
    newest_arch: Version
    newest_gcc: int
    archs: tuple[Version, ...] = ()
    # "gcc", "clang" and "msvc" (by year) -> (oldest, newest), with () for an unknown bound. (6,) includes 6.5.
    compilers: dict[str, tuple[Version, Version]] = {}  # noqa: RUF012
    oldest_driver: dict[str, Version] = {}  # noqa: RUF012
    # Some toolkits refuse the later updates of their newest Visual Studio: 1939 ends with 2022 17.9. 0 if unknown.
    newest_msc_ver: int = 0


@cache
def toolkits() -> dict[Version, Toolkit]:
    return {kit.cuda: kit for kit in map(_toolkit, rows("toolkits"))}


def oldest_driver(cuda: Version, system: str) -> Version | None:
    """From CUDA 11 on, a driver also serves the later minor versions of its major."""
    toolkit = toolkits().get(cuda[:2])
    if toolkit is None and cuda >= (11,):
        toolkit = max((kit for kit in toolkits().values() if kit.cuda[0] == cuda[0]), default=None)
    return toolkit.oldest_driver[system] if toolkit else None


def cuda_targets(cuda: Version, card: Version) -> bool:
    return cuda in toolkits() and card in toolkits()[cuda].archs


def first_toolkit_for(card: Version) -> Version | None:
    return min((kit.cuda for kit in toolkits().values() if card in kit.archs), default=None)


def last_toolkit_for(card: Version) -> Version | None:
    return max((kit.cuda for kit in toolkits().values() if card in kit.archs), default=None)


def visual_studio_year(msc_ver: int) -> Version:
    """From the compiler's own number: cl 19.38 has _MSC_VER 1938, and is part of Visual Studio 2022."""
    return max(((year,) for first, year in _FIRST_MSC_VER.items() if first <= msc_ver), default=())


_parse = cache(version)


def _toolkit(row: dict[str, str]) -> Toolkit:
    archs = tuple(map(_parse, row["archs"].split()))
    compilers = {
        name: (_parse(row[f"oldest_{name}"]), _parse(row[f"newest_{name}"])) for name in ("gcc", "clang", "msvc")
    }
    return Toolkit(
        _parse(row["cuda"]),
        _by_system(row, "driver"),
        archs[0],
        archs[-1],
        compilers["gcc"][1][0],
        archs,
        compilers,
        _by_system(row, "oldest_driver"),
        int(row["newest_msc_ver"] or 0),
    )


def _by_system(row: dict[str, str], column: str) -> dict[str, Version]:
    linux = _parse(row[f"{column}_linux"])
    return {"linux": linux, "linux-arm": linux, "windows": _parse(row[f"{column}_windows"])}


def own_driver(cuda: Version, system: str) -> Version:
    """The one that came with that toolkit."""
    return toolkits()[cuda].driver[system] if cuda in toolkits() else ()
