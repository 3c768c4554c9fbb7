"""The released builds of torch."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from cudawhy.tables.rows import Version, capability, dotted, rows, version


class Build(NamedTuple):
    torch: Version
    tag: str
    system: str
    archs: tuple[Version, ...]
    ptx: tuple[Version, ...]
    pythons: tuple[Version, Version]
    torchvision: str
    torchaudio: str
    default: bool
    channel: str = ""  # of conda; a wheel has none

    @property
    def cuda(self) -> Version:
        return capability(self.tag)

    def __str__(self) -> str:
        return f"{dotted(self.torch)}+{self.tag}"


@cache
def builds() -> list[Build]:
    """The CUDA wheels for x86-64."""
    return _read_builds("torch_builds")


@cache
def arm_builds() -> list[Build]:
    """The CUDA wheels for Linux on aarch64. NVIDIA's own wheels for Jetson are not among them."""
    return _read_builds("arm_builds")


@cache
def conda_builds() -> list[Build]:
    """The CUDA packages for x86-64 in the channels "pytorch" and "conda-forge"."""
    return _read_builds("conda_builds")


def conda_builds_in(channel: str, system: str) -> list[Build]:
    return [build for build in conda_builds() if (build.channel, build.system) == (channel, system)]


def python_range(group: Collection[Build]) -> tuple[Version, Version]:
    return min(build.pythons[0] for build in group), max(build.pythons[1] for build in group)


def plain_default(torch: Version, system: str) -> str:
    """The build that `pip install torch==X` gives: a CUDA tag, "cpu", or "" where PyPI has no wheel."""
    release = _releases().get(torch)
    return release[system] if release else ""


def oldest_gcc(torch: Version) -> Version:
    """The oldest gcc that compiles an extension against this torch's headers. Empty if that is unknown."""
    release = _releases().get(torch)
    return version(release["oldest_gcc"]) if release else ()


@cache
def _releases() -> dict[Version, dict[str, str]]:
    return {version(row["torch"]): row for row in rows("torch_releases")}


def _read_builds(table: str) -> list[Build]:
    parse = cache(version)
    return [
        Build(
            parse(row["torch"]),
            row["build"],
            row["os"],
            tuple(map(parse, row["archs"].split())),
            tuple(map(parse, row["ptx"].split())),
            (parse(row["python_min"]), parse(row["python_max"])),
            row["torchvision"],
            row["torchaudio"],
            row.get("default") == "yes",
            row.get("channel", ""),
        )
        for row in rows(table)
    ]
