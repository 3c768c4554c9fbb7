"""Works out what glibc's loader would load, as ld.so(8) describes it, without running anything."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from cudawhy.collect.machine.elf import Elf
from cudawhy.collect.machine.sections import ELF_64_LITTLE_ENDIAN
from cudawhy.injected.probe.files import bytes_of, text_of
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Lack

_MULTIARCH = {b"\x3e\x00": "x86_64-linux-gnu", b"\xb7\x00": "aarch64-linux-gnu"}
PRELOAD_LISTS = {"LD_PRELOAD": "[ :]+", "/etc/ld.so.preload": r"[\s:]+"}  # each with its separators


class Loaded(NamedTuple):
    elf: Elf
    found_by: str
    entry: str
    loader: "Loaded | None"  # the object that first needed it, whose RPATH it inherits

    @property
    def path(self) -> str:
        return self.elf.path


class Attempt(NamedTuple):
    """One dlopen. The real loader stops at the first lack; this goes on, to name them all."""

    new: list[Loaded]
    lacks: list[Lack]


class Process:
    def __init__(self, program: str, variables: Mapping[str, str], cache: Mapping[str, Sequence[str]]) -> None:
        self._cache = cache
        self._files: dict[str, Elf] = {}
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[tuple[int, int], Loaded] = {}
        self._library_path = variables.get("LD_LIBRARY_PATH", "")
        self._program = Loaded(Elf(os.path.realpath(program)), "", "", None)
        self.objects = [self._program]
        lists = {**variables, "/etc/ld.so.preload": text_of("/etc/ld.so.preload")}
        for source, separator in PRELOAD_LISTS.items():
            for name in filter(None, re.split(separator, lists.get(source, ""))):
                self._map(name, self._program, self._program, [], source)  # one that is absent is only warned of
        self._complete(0)

    def fork(self) -> "Process":
        other = copy.copy(self)
        other.objects, other._by_name, other._by_file = [*self.objects], {**self._by_name}, {**self._by_file}
        return other

    def named(self, name: str) -> Loaded | None:
        return self._by_name.get(name)

    def open(self, name: str, caller: Loaded | None = None, found_by: str = "") -> Attempt:
        """The caller's own search path finds the file, but its needs do not inherit that."""
        start, lacks = len(self.objects), list[Lack]()
        self._map(name, caller or self._program, None, lacks, found_by)
        lacks += self._complete(start)
        return Attempt(self.objects[start:], lacks)

    def _complete(self, start: int) -> list[Lack]:
        """Breadth first, so that what a library needs itself is found before what its needs do."""
        lacks: list[Lack] = []
        for current in islice(self.objects, start, None):  # which grows meanwhile
            for name in current.elf.needed:
                self._map(name, current, current, lacks)
        return lacks

    def _map(self, name: str, asker: Loaded, loader: Loaded | None, lacks: list[Lack], given_by: str = "") -> None:
        if name in self._by_name:
            return
        for path, found_by, entry in self._candidates(name, asker):
            if not self._fits(path):
                continue
            try:
                status = os.stat(path)
                elf = self._files[path] = self._files.get(path) or Elf(path)
            except (InputError, OSError) as error:
                lacks.append(Lack(asker.path, "damaged", str(error), os.path.realpath(path)))
                return
            identity = (status.st_dev, status.st_ino)
            if identity not in self._by_file:
                self._by_file[identity] = Loaded(elf, given_by or found_by, name if given_by else entry, loader)
                self.objects.append(self._by_file[identity])
            for alias in filter(None, (name, elf.soname)):
                self._by_name.setdefault(alias, self._by_file[identity])
            return
        lacks.append(Lack(asker.path, "library", name))

    def _fits(self, path: str) -> bool:
        """A library for another processor is passed over. Any other file ends the search, loadable or not."""
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return False
        header = bytes_of(path, 20)
        if not header.startswith(b"\x7fELF") or len(header) < 20:
            return True
        return header.startswith(ELF_64_LITTLE_ENDIAN) and header[18:20] == self._program.elf.processor

    def _candidates(self, name: str, asker: Loaded) -> Iterator[tuple[str, str, str]]:
        if "/" in name:
            yield self._expanded(name, asker), "its path", ""
            return
        for found_by, entries, owner in self._search_lists(asker):
            for entry in entries:
                yield os.path.join(self._expanded(entry, owner) or ".", name), found_by, entry
        for path in self._cache.get(name, ()):
            yield path, "ld.so.cache", os.path.dirname(path)
        multiarch = _MULTIARCH.get(self._program.elf.processor, "")
        for folder in (f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"):
            yield os.path.join(folder, name), "the system's folders", folder

    def _search_lists(self, asker: Loaded) -> Iterator[tuple[str, list[str], Loaded]]:
        if asker.elf.runpath is None:
            link: Loaded | None = asker
            while link and link is not self._program:
                yield "RPATH", _split(link.elf.rpath, ":"), link
                link = link.loader
            yield "RPATH", _split(self._program.elf.rpath, ":"), self._program
        yield "LD_LIBRARY_PATH", _split(self._library_path, "[:;]"), self._program
        yield "RUNPATH", _split(asker.elf.runpath, ":"), asker

    def _expanded(self, entry: str, owner: Loaded) -> str:
        origin = os.path.join(os.getcwd(), os.path.dirname(owner.path)) if owner.path[0] != "/" else ""
        return re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin or os.path.dirname(owner.path), entry)


def _split(entries: str | None, separator: str) -> list[str]:
    """An empty entry means the current folder, but an empty list means nothing."""
    return re.split(separator, entries) if entries else []
