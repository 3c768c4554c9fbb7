"""Compares the copy of a library that would load with the one that came with torch."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cudawhy.collect.machine.file_owners import Owners
from cudawhy.injected.probe.files import bytes_of, names_in
from cudawhy.model.machine import LoadedLibrary

_SAMPLE = 1 << 20


def compared(found: LoadedLibrary, torch: str, by_name: Mapping[str, Sequence[str]], owners: Owners) -> LoadedLibrary:
    real = os.path.realpath(found.path)
    claims = owners.claiming(real)
    library = replace(found, path=real, package=owners.name(real), version=_version(real, owners))
    if loser := next((package for package in claims if package.name != library.package), None):
        return replace(library, shadows=real, shadowed_package=loser.name, shadowed_version=loser.version)
    homes = tuple(os.path.join(os.path.dirname(torch), name, "") for name in ("torch", "nvidia", "cusparselt"))

    def copies(name: str) -> list[str]:
        return [os.path.realpath(path) for path in by_name.get(name, ()) if path.startswith(homes)]

    own = copies(found.name) or copies(re.sub(r"^libcudnn_\w+", "libcudnn", found.name))
    if not own or real in own or _same_bytes(own[0], real):
        return library
    home = own[0]
    return replace(library, shadows=home, shadowed_package=owners.name(home), shadowed_version=_version(home, owners))


def _version(path: str, owners: Owners) -> str:
    """A system's file has it in its name, and a wheel's in its package, perhaps of another environment."""
    if claims := owners.claiming(path):
        return claims[0].version
    if wheel := re.fullmatch(r"(.*)/nvidia/(\w+)/lib/[^/]+", path):
        infos = (re.fullmatch(rf"nvidia_{wheel[2]}(?:_cu\d+)?-(.+)\.dist-info", name) for name in names_in(wheel[1]))
        return next((info[1] for info in infos if info), "")
    return os.path.basename(path).partition(".so.")[2]


def _same_bytes(one: str, other: str) -> bool:
    return os.path.getsize(one) == os.path.getsize(other) and bytes_of(one, _SAMPLE) == bytes_of(other, _SAMPLE)
