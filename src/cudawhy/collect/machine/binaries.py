"""Reads every binary of the environment, torch's extension cache and the project."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from cudawhy.collect.machine.elf import Elf
from cudawhy.collect.machine.fatbin import gpu_code
from cudawhy.collect.machine.file_owners import Owners
from cudawhy.collect.machine.find_binaries import ENVIRONMENT, PROJECT, Walk, remote_mounts
from cudawhy.collect.machine.linux_linking import LinuxLinking
from cudawhy.collect.machine.old_sources import old_source
from cudawhy.collect.machine.pe import Pe
from cudawhy.collect.machine.sections import ELF_64_LITTLE_ENDIAN
from cudawhy.collect.machine.shadowed_libraries import compared
from cudawhy.collect.machine.torch_files import missing_files
from cudawhy.collect.machine.windows_linking import WindowsLinking
from cudawhy.injected.probe.files import bytes_of
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Binary, Lack, LoadedLibrary, Machine, OldSource
from cudawhy.tables.libraries import NVIDIA_FILE, TORCH_OWN_FILE, TORCH_OWN_SYMBOL, is_torch_or_nvidia
from cudawhy.tables.rows import dotted

# Files named like libraries that hold no code for CUDA here: other processors' and systems', and linker scripts.
_NOT_FOR_US = re.compile(rb"\x7fELF(?:\x01|\x02\x02)|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe|\s*(?:/\*|INPUT|GROUP|OUTPUT_F)")
_BUILD_FILES = ("make.sh", "setup.py", "build.py", "pyproject.toml", "CMakeLists.txt", "Makefile")
_CACHE_FOLDER = re.compile(r"py\d+t?_\w+")
_PROJECT_GRACE = 4  # seconds, for the cache and editable installs, or a folder that never answers
_READING_SECONDS = 20


class BinaryScan:
    """Its results grow as it goes, so that a scan stuck on a dead mount still has them."""

    def __init__(self, machine: Machine, project: str | None) -> None:
        self._machine, self._project = machine, project
        self._torch = machine.module("torch")
        self._walk = Walk(remote_mounts())
        self._by_name: dict[str, list[str]] = {}
        self._files: set[tuple[int, int]] = set()
        self._linking: LinuxLinking | WindowsLinking | None = None
        self._owners = Owners(())
        self._own: list[tuple[str, str, str, str]] = []  # of the cache and projects, still to be read
        self._binaries: list[Binary] = []
        self._libraries: list[LoadedLibrary] = []
        self._old_sources: list[OldSource] = []
        self._unchecked: list[str] = []
        self._missing: list[Lack] = []
        self._cut_short = True  # until the environment has been read to its end

    def run(self) -> Machine:
        own = self._project or "the extension cache"
        self._attempt(self._environment, 2 * ENVIRONMENT.seconds, "the environment")
        self._attempt(self._find_own, PROJECT.seconds + _PROJECT_GRACE, own)
        self._attempt(self._read_own, _READING_SECONDS, own)
        return replace(
            self._machine,
            binaries=tuple(self._binaries),
            libraries=tuple(self._libraries),
            old_sources=tuple(self._old_sources),
            torch_lacks=(*self._missing, *map(_with_real_paths, self._linking.lacks if self._linking else ())),
            cut_short=self._machine.cut_short or self._cut_short,
            unchecked=(*self._machine.unchecked, *self._unchecked, *self._walk.left_out),
        )

    def _attempt(self, part: Callable[[], None], seconds: float, name: str) -> None:
        reasons = [f"its files did not answer in {seconds:.0f} s"]

        def guarded() -> None:
            try:
                part()
                reasons.clear()
            except Exception as error:  # silence here would read as an all-clear
                reasons[:] = [f"{type(error).__name__}: {error}"]

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        thread.join(seconds)
        self._unchecked += [f"the rest of {name}, as {reason}" for reason in reasons]

    def _environment(self) -> None:
        self._owners = Owners(self._machine.packages)
        paths = [path for root in self._installed_roots() for path in self._walk.binaries(root, ENVIRONMENT, False)]
        self._index(paths)
        self._missing = missing_files(self._torch, self._machine.python, self._owners) if self._torch else []
        whole = self._follow_the_loader() and not self._walk.ran_out
        # conda and distributions keep torch's libraries outside its package.
        for path in [*paths, *(library.path for library in self._libraries)]:
            self._read(path, "environment", "")
        self._cut_short = not whole

    def _installed_roots(self) -> list[str]:
        # An .egg-info may also lie in a project's own folder.
        folders = {os.path.dirname(one.info) for one in self._machine.packages if not one.info.endswith(".egg-info")}
        return [root for root in self._machine.python.path if root in folders or root.endswith("-packages")]

    def _find_own(self) -> None:
        for root, place, package in self._own_roots():
            too_wide = os.path.realpath(root) in (os.path.realpath(os.path.expanduser("~")), os.path.abspath(os.sep))
            if too_wide and root == self._project:
                self._unchecked.append(f"the folders under {root}. To scan a project, run cudawhy in its own folder")
            for path in self._walk.binaries(root, PROJECT._replace(depth=0) if too_wide else PROJECT, project=True):
                if place != "cache" or self._in_use(path, root):
                    self._own.append((path, place, package, root))

    def _read_own(self) -> None:
        found = list(self._own)
        self._index([path for path, *_ in found])
        for arguments in found:
            self._read(*arguments)
        self._old_sources += filter(None, map(old_source, list(self._walk.sources)))

    def _own_roots(self) -> Iterator[tuple[str, str, str]]:
        machine = self._machine
        if machine.extension_cache:
            yield machine.extension_cache, "cache", ""
        for package in machine.packages:
            if package.editable and package.folder:
                yield package.folder, "project", package.name
        if self._project:
            yield self._project, "project", ""
        covered = {*self._installed_roots(), machine.python.prefix, machine.python.base_prefix}
        for root in machine.python.path:  # PYTHONPATH, and `setup.py develop`
            if root not in covered and not re.search(r"(?i)[\\/](python\d\.\d+t?|lib-dynload|DLLs|Lib)$", root):
                yield root, "project", ""

    def _in_use(self, path: str, cache: str) -> bool:
        """torch keeps a folder for each Python and CUDA, and looks in no other."""
        folder = os.path.relpath(path, cache).split(os.sep)[0]
        python = "".join(self._machine.python.version.split(".")[:2])
        cuda = self._torch.cuda.replace(".", "") if self._torch else ""
        ours = rf"py{python}\w?_{'cpu' if cuda == 'None' else 'cu' + cuda}"
        return not _CACHE_FOLDER.fullmatch(folder) or bool(re.fullmatch(ours, folder))

    def _index(self, paths: list[str]) -> None:
        for path in paths:
            self._by_name.setdefault(os.path.basename(path), []).append(path)

    def _follow_the_loader(self) -> bool:
        machine, torch = self._machine, self._torch
        try:
            if torch and machine.host.system == "Linux":
                self._linking = LinuxLinking(torch, machine.python, machine.host.variables)
            elif torch and machine.host.system == "Windows":
                self._linking = WindowsLinking(torch, machine.python, os.environ)
        except (InputError, OSError) as error:
            self._unchecked.append(f"which libraries torch loads: {error}")
            return False
        for choice in self._linking.chosen if self._linking else ():
            if torch and is_torch_or_nvidia(choice.name):
                self._libraries.append(compared(choice, torch.folder, self._by_name, self._owners))
        return True

    def _read(self, path: str, place: str, package: str, root: str = "") -> None:
        try:
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino)
            if identity in self._files:
                return
            self._files.add(identity)
            header = bytes_of(path, 64)
            if not _NOT_FOR_US.match(header) and (binary := self._binary(path, header)):
                package = package or self._owners.name(path)
                self._binaries.append(replace(binary, place=place, package=package, build_file=_build_file(path, root)))
        except (InputError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else str(error)
            if all(lack.provider != os.path.realpath(path) for lack in (self._linking.lacks if self._linking else ())):
                self._unchecked.append(f"{path}: {reason}")

    def _binary(self, path: str, header: bytes) -> Binary | None:
        code = gpu_code(path)
        is_elf = header.startswith(ELF_64_LITTLE_ENDIAN)
        name = os.path.basename(path)
        is_torch = TORCH_OWN_FILE.fullmatch(name) or (self._torch and path.startswith(self._torch.folder + os.sep))
        uses_torch = not is_torch and not NVIDIA_FILE.fullmatch(name) and _uses_torch(Elf(path) if is_elf else Pe(path))
        if not (code.fat_binaries or uses_torch):
            return None
        native = is_elf == (self._machine.host.system == "Linux")
        lacks = self._lacks_of(path) if uses_torch and native else ()
        lists = {" ".join(map(str, sorted(targets))): count for targets, count in code.fat_binaries.most_common()}
        return Binary(path, code=lists, ptx_isa=dotted(code.ptx_isa), uses_torch=uses_torch, lacks=lacks)

    def _lacks_of(self, extension: str) -> tuple[Lack, ...]:
        """Nothing while torch itself lacks a library, or every extension would be blamed for that."""
        if not (self._linking and self._linking.chosen) or self._missing or any(map(_is_absent, self._linking.lacks)):
            return ()
        return tuple(map(_with_real_paths, self._linking.lacks_of(extension, self._by_name)))


def _is_absent(lack: Lack) -> bool:
    """And is no mere symbol or version that one of NVIDIA's libraries lacks."""
    return lack.kind == "damaged" or not NVIDIA_FILE.fullmatch(os.path.basename(lack.provider))


def _with_real_paths(lack: Lack) -> Lack:
    return replace(lack, file=os.path.realpath(lack.file), provider=lack.provider and os.path.realpath(lack.provider))


def _uses_torch(library: Elf | Pe) -> bool:
    if any(TORCH_OWN_FILE.fullmatch(name) for name in library.needed):
        return True
    # Extensions for torch before 1.5 name none of its libraries, and count on finding its symbols.
    symbols = library.imports if isinstance(library, Elf) and library.may_name(b"N2at", b"N3c10", b"TH") else ()
    return any(TORCH_OWN_SYMBOL.match(symbol.decode("latin-1")) for symbol in symbols)


def _build_file(path: str, root: str) -> str:
    folder = os.path.dirname(path)
    while root and len(folder) >= len(root.rstrip(os.sep)):
        is_output = os.path.exists(os.path.join(folder, "CMakeCache.txt"))
        for name in () if is_output else _BUILD_FILES:
            if os.path.isfile(os.path.join(folder, name)):
                return os.path.join(folder, name)
        if folder == (folder := os.path.dirname(folder)):
            break
    return ""
