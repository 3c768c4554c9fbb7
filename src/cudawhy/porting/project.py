"""Finds the files to port, and places the support files that the ported ones use."""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from cudawhy.model.errors import InputError
from cudawhy.model.text import some
from cudawhy.porting.compiler_flags import Target
from cudawhy.porting.source import Source

SUPPORT = "legacy_torch"
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc")
_SUFFIXES = (*C_SUFFIXES, ".py", ".pyx", ".pxd", ".sh", ".bash", ".mk", ".cmake")
_NAMES = re.compile(r"(GNU)?[Mm]akefile(\.\w+)?|CMakeLists\.txt")
_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|(site|dist)-packages|.*\.egg(-info)?")
_BUILD_OUTPUT = re.compile(r"(lib|temp|bdist)([.-].*)?")
_LARGEST = 4 << 20
_MOST_FILES = 50_000
_T = TypeVar("_T")


def support_text(name: str) -> str:
    return files(__package__).joinpath("support").joinpath(name).read_text(encoding="utf-8")


def reachable(start: _T, neighbours: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """It, and then all that it leads to, nearest first."""
    found, seen = [start], {start}
    for one in found:
        found += (fresh := [other for other in dict.fromkeys(neighbours(one)) if other not in seen])
        seen.update(fresh)
    return found


def _support_includes(name: str) -> list[str]:
    return re.findall(r'#include "(\w+\.h)"', support_text(name))


class Rewrite(NamedTuple):
    path: PurePosixPath
    before: bytes | None  # None is no file
    after: bytes | None


class Plan(NamedTuple):
    project: "Project"
    target: Target
    rewrites: list[Rewrite]
    uses_torch: bool
    ffi_scripts: list[PurePosixPath]
    aten_scripts: list[PurePosixPath]
    c_that_is_cxx: list[PurePosixPath]


class Project:
    def __init__(self, root: Path) -> None:
        self.root, self._real_root = root, Path(os.path.realpath(root))
        self.notes: list[str] = []
        self.unread: list[str] = []
        self.sources: dict[PurePosixPath, Source] = {}
        self._support_folders: list[PurePosixPath] = []
        self._uses: list[tuple[Source, str, int, int, str, str]] = []
        self._links: list[str] = []
        for path in self._paths():
            self._read(path)
        if self._links:
            self.notes.append(f"Links that lead out of the folder are not followed: {some(self._links)}.")

    def having(self, *suffixes: str) -> list[Source]:
        return [source for path, source in self.sources.items() if path.suffix.lower() in suffixes]

    def use_support(self, source: Source, name: str, start: int, end: int, text: str, what: str) -> None:
        """An edit whose text has {support} for the way to the support folder, which is chosen once all are known."""
        self._uses.append((source, name, start, end, text, what))

    def place_support(self) -> list[Rewrite]:
        """Makes those edits, and gives the files to add."""
        if not self._uses:
            return []
        common = PurePosixPath(posixpath.commonpath([source.path.parent for source, *_ in self._uses]))
        folder = next(iter(self._support_folders), common / SUPPORT)
        for source, _, start, end, text, what in self._uses:
            way = posixpath.relpath(f"/{folder}", f"/{source.path.parent}")
            source.replace(start, end, text.replace("{support}", way), what)
        if os.path.lexists(self.root / folder) and folder not in self._support_folders:
            raise InputError(f"{self.root / folder} is in the way: port keeps its support files there. Rename it")
        names = {one for name in {name for _, name, *_ in self._uses} for one in reachable(name, _support_includes)}
        missing = (name for name in sorted(names) if not os.path.lexists(self.root / folder / name))
        return [Rewrite(folder / name, None, support_text(name).encode()) for name in missing]

    def _paths(self) -> Iterator[PurePosixPath]:
        def refuse(error: OSError) -> None:
            raise InputError(f"cannot read {error.filename}: {error.strerror}")

        for folder, folders, names in os.walk(self.root, onerror=refuse):
            here = PurePosixPath(Path(folder).relative_to(self.root).as_posix())
            folders[:] = sorted(name for name in folders if self._enters(here / name))
            for name in sorted(names):
                if name.lower().endswith(_SUFFIXES) or _NAMES.fullmatch(name):
                    yield here / name

    def _enters(self, path: PurePosixPath) -> bool:
        place = self.root / path
        if _NOT_SOURCE.fullmatch(path.name) or self._is_link(path):
            return False
        if path.name == SUPPORT and any(os.path.isfile(place / name) for name in ("th.h", "blas.h", "format.h")):
            self._support_folders.append(path)
            return False
        environment = os.path.exists(place / "pyvenv.cfg") or os.path.exists(place / "conda-meta")
        return not environment and not (path.parent.name == "build" and _BUILD_OUTPUT.fullmatch(path.name))

    def _is_link(self, path: PurePosixPath) -> bool:
        """A link to a place inside is ported at that place. Windows' junctions are links too."""
        target = Path(os.path.realpath(self.root / path))
        if not target.is_relative_to(self._real_root):
            self._links.append(str(path))
        return target != self._real_root / path

    def _read(self, path: PurePosixPath) -> None:
        if len(self.sources) >= _MOST_FILES:
            raise InputError(f"{self.root} has over {_MOST_FILES:,} source files. Give port the folder of one project")
        try:
            if self._is_link(path) or not stat.S_ISREG((status := (self.root / path).stat()).st_mode):
                return
            if status.st_size > _LARGEST:
                self._pass_over(path, f"it is over {_LARGEST >> 20} MB")
                return
            source = Source(path, (self.root / path).read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {self.root / path}: {error.strerror}") from None
        if "\0" in source.text:
            self._pass_over(path, "it has a NUL byte, so it is damaged or is not text")
        elif "Generated by Cython" not in source.text[:100]:
            self.sources[path] = source

    def _pass_over(self, path: PurePosixPath, reason: str) -> None:
        self.unread.append(str(path))
        self.notes.append(f"{path} was not ported: {reason}.")
