"""Which DLLs and symbols torch and its extensions would fail to find on Windows.

torch loads each DLL of torch\\lib with LoadLibraryEx. That looks beside the DLL, beside python.exe, in the folders that
torch added, and in System32. Only when a DLL is in none of them does torch try again with PATH.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from cudawhy.collect.machine.pe import Pe
from cudawhy.injected.probe.files import names_in
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Interpreter, Lack, LoadedLibrary, Module
from cudawhy.tables.libraries import NVIDIA_FILE, TORCH_OWN_FILE

# API sets are no files, Python's own DLL is loaded already, and the driver's is checked with the driver.
_GIVEN = re.compile(r"(?i)(?:api|ext)-ms-|python\d+t?\.dll|nvcuda\.dll|nvml\.dll")
_Places = Sequence[tuple[str, str]]  # folders, each with why it is searched


class WindowsLinking:
    def __init__(self, torch: Module, interpreter: Interpreter, variables: Mapping[str, str]) -> None:
        self._listing = cache(lambda folder: {name.lower(): name for name in names_in(folder)})
        self._loaded: dict[str, Pe] = {}
        self.chosen: list[LoadedLibrary] = []
        self.lacks: list[Lack] = []
        home = os.path.join(torch.folder, "lib")
        system = os.path.join(variables.get("SYSTEMROOT", r"C:\Windows"), "System32")
        self._places = [
            (interpreter.base_prefix, "Python's folder"),
            *((folder, "torch's folders") for folder in _added_folders(home, torch, interpreter, variables)),
            (system, "System32"),
        ]
        fallback = [(folder.strip('"'), "PATH") for folder in variables.get("PATH", "").split(";") if folder]
        for name in self._listing(home).values():
            if name.lower().endswith(".dll"):
                self._load(name, home, [(home, r"torch\lib"), *self._places, *fallback], self._loaded, self.lacks)

    def _load(self, name: str, asker: str, places: _Places, loaded: dict[str, Pe], lacks: list[Lack]) -> None:
        if name.lower() in loaded or _GIVEN.match(name):
            return
        folder, found_by = next((place for place in places if name.lower() in self._listing(place[0])), ("", ""))
        if not folder:
            lacks += [] if any(lack.name == name for lack in lacks) else [Lack(asker, "library", name)]
            return
        if found_by == "System32" and not NVIDIA_FILE.fullmatch(name):
            return  # Windows' own, whose needs are its own affair
        path = os.path.join(folder, self._listing(folder)[name.lower()])
        try:
            loaded[name.lower()] = Pe(path)
        except (InputError, OSError) as error:
            lacks += [] if any(lack.provider == path for lack in lacks) else [Lack(asker, "damaged", str(error), path)]
            return
        if loaded is self._loaded:
            self.chosen.append(LoadedLibrary(name, path, found_by, folder))
        self._link(loaded[name.lower()], places, loaded, lacks)

    def _link(self, dll: Pe, places: _Places, loaded: dict[str, Pe], lacks: list[Lack]) -> None:
        for name in dll.needed:
            self._load(name, dll.path, places, loaded, lacks)
            provider = loaded.get(name.lower())
            if provider and (NVIDIA_FILE.fullmatch(name) or _torch_for_another(name, provider, dll)):
                absent = [symbol for symbol in dll.imports_from(name) if symbol not in provider.exports]
                sought_in = "" if TORCH_OWN_FILE.fullmatch(name) else provider.path
                lacks += [Lack(dll.path, "symbol", absent[0], sought_in, len(absent))] if absent else []

    def lacks_of(self, extension: str, elsewhere: Mapping[str, Sequence[str]]) -> list[Lack]:
        lacks: list[Lack] = []
        self._link(Pe(extension), [(os.path.dirname(extension), ""), *self._places], dict(self._loaded), lacks)
        preloadable = {name.lower() for name in elsewhere if not TORCH_OWN_FILE.fullmatch(name)}
        return [lack for lack in lacks if lack.kind != "library" or lack.name.lower() not in preloadable]


def _torch_for_another(name: str, provider: Pe, dll: Pe) -> bool:
    return bool(TORCH_OWN_FILE.fullmatch(name)) and os.path.dirname(provider.path) != os.path.dirname(dll.path)


def _added_folders(home: str, torch: Module, python: Interpreter, variables: Mapping[str, str]) -> Iterator[str]:
    """As `_load_dll_libraries` in torch/__init__.py lists them."""
    prefixes = filter(None, (python.prefix, python.base_prefix, python.user_base))
    folders = [home, *(os.path.join(one, "Library", "bin") for one in prefixes), os.path.join(python.prefix, "bin")]
    yield from folders
    programs = variables.get("PROGRAMFILES", r"C:\Program Files")
    nvtx = variables.get("NVTOOLSEXT_PATH", os.path.join(programs, "NVIDIA Corporation", "NvToolsExt"))
    yield os.path.join(nvtx, "bin", "x64")
    if not any(name.startswith("cudart64") for folder in folders for name in names_in(folder)):
        usual = os.path.join(programs, "NVIDIA GPU Computing Toolkit", "CUDA", f"v{torch.cuda}")
        yield os.path.join(variables.get("CUDA_PATH_V" + torch.cuda.replace(".", "_"), usual), "bin")
