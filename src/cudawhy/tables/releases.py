"""Which released build a version stands for, or why it is none."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudawhy.tables.builds import Build, builds, conda_builds_in, plain_default
from cudawhy.tables.compatibility import wheels_for
from cudawhy.tables.rows import Version, dotted, version

SYSTEMS = {"linux": "Linux", "windows": "Windows", "linux-arm": "Linux on Arm"}
_RELEASE = re.compile(r"[0-9]+(?:\.[0-9]+){0,2}(?:\.post[0-9]+)?(?:\+(cu[0-9]{2,3}|cpu)(?:\.cxx11\.abi)?)?")
_OUTSIDE_THE_TABLES = (
    (r"rocm", "a ROCm build, which is made for AMD cards"),
    (r"xpu", "an XPU build, which is made for Intel cards"),
    (r"nv[0-9]{2}\.?[0-9]|nvcr\.io", "one of NVIDIA's own builds, for an NGC container or a Jetson"),
    (r"dev[0-9]|nightly", "a nightly build"),
    (r"a0|git", "a build from source"),
    (r"[0-9]rc[0-9]", "a release candidate"),
)


class Release(NamedTuple):
    name: str = ""  # with the patch and the tag filled in
    builds: tuple[Build, ...] = ()  # several where the version alone does not say which
    cpu: bool = False
    remark: str = ""  # how the name was filled in
    doubt: str = ""  # why the tables cannot judge it
    nearest: tuple[str, ...] = ()


def release_named(name: str, system: str, channel: str = "") -> Release:
    if name == "latest":
        name = dotted(max(build.torch for build in wheels_for(system)))
    form = _RELEASE.fullmatch(name)
    if not form:
        return _unreleased(name)
    asked, tag = version(name), form[1] or ""
    if tag == "cpu":
        return Release(name, cpu=True)
    pool = conda_builds_in(channel, system) if channel else wheels_for(system)
    matching = [build for build in pool if build.torch[: len(asked)] == asked and tag in ("", build.tag)]
    if not matching:
        return _unknown(name, asked, tag, system, channel, pool)
    torches = {build.torch for build in matching}
    torch = max({torch for torch in torches if plain_default(torch, "linux")} or torches)
    matching = [build for build in matching if build.torch == torch]
    if tag or channel:
        return Release(str(matching[0]) if len(matching) == 1 else dotted(torch), tuple(matching))
    return _plain(torch, matching, system)


def _unreleased(name: str) -> Release:
    kind = next((kind for mark, kind in _OUTSIDE_THE_TABLES if re.search(mark, name)), "no released build")
    what = f"the torch of {name}" if "/" in name else f"torch {name}"
    return Release(name, doubt=f"{what} is {kind}, and the tables hold only released CUDA builds")


def _plain(torch: Version, matching: list[Build], system: str) -> Release:
    """What pip installs where no build is named."""
    default = plain_default(torch, system)
    remark = f"a plain `pip install torch=={dotted(torch)}` gives the {default} build on {SYSTEMS[system]}"
    if default == "cpu":
        return _plain_cpu(dotted(torch), system)
    if plain := [build for build in matching if build.tag == default]:
        return Release(str(plain[0]), (plain[0],), remark=remark)
    return Release(dotted(torch), tuple(matching))


def _plain_cpu(name: str, system: str) -> Release:
    remark = f"a plain `pip install torch=={name}` gives the CPU build on {SYSTEMS[system]}"
    if system == "linux-arm":
        return Release(name, doubt=f"{remark}, but NVIDIA's CUDA builds go by the same name")
    return Release(f"{name}+cpu", cpu=True, remark=remark)


def _unknown(name: str, asked: Version, tag: str, system: str, channel: str, pool: list[Build]) -> Release:
    newest = max(build.torch for build in builds())
    if not tag and not channel and plain_default(asked, system) == "cpu":
        return _plain_cpu(name, system)
    if asked > newest:
        doubt = f"torch {name} is newer than cudawhy's tables, which end at {dotted(newest)}"
    else:
        where = f"conda's {channel} channel" if channel else SYSTEMS[system]
        doubt = f"cudawhy's tables have no torch {name} for {where}"
    same_release = [str(build) for build in pool if build.torch[: len(asked)] == asked]
    nearest = same_release[-5:] or nearest_versions(asked, {build.torch for build in pool})
    return Release(name, doubt=doubt, nearest=tuple(nearest))


def nearest_versions(asked: Version, known: Iterable[Version]) -> list[str]:
    ordered = sorted(known)
    before = [one for one in ordered if one < asked]
    return [dotted(one) for one in (*before[-2:], *ordered[len(before) :][:2])]
