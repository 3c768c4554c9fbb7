"""Which libraries and symbols torch and its extensions would fail to find on Linux."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from cudawhy.collect.machine.glibc_loader import Loaded, Process
from cudawhy.collect.machine.ld_cache import cached_libraries
from cudawhy.collect.machine.torch_import import import_torch
from cudawhy.model.machine import Interpreter, Lack, LoadedLibrary, Module
from cudawhy.tables.libraries import NVIDIA_FILE, TORCH_OWN_FILE, TORCH_OWN_SYMBOL, is_torch_or_nvidia, stem_of

# NVIDIA's libraries begin their symbols with their own name, bar the runtime's "cuda".
_FAMILY = re.compile(
    rb"(?:_+|_ZN\w{0,3}?)?(cublasLt|cublas|cudnn|cusparseLt|cusparse|cusolver|cufft|curand|cupti|nccl|nvJitLink|nvrtc"
    rb"|nvshmem|cuda(?=[A-Z]))"
)
_MOST_WANTED = ("libc10", "libtorch")  # searched first, to save time


class LinuxLinking:
    def __init__(self, torch: Module, interpreter: Interpreter, variables: Mapping[str, str]) -> None:
        python = Process(interpreter.executable, variables, cached_libraries())
        self._process, objects, self.lacks = import_torch(python, torch, interpreter)
        self.chosen = [LoadedLibrary(_name(one), one.path, one.found_by, one.entry) for one in objects]
        if not self.lacks:
            own = [one for one in self._process.objects if TORCH_OWN_FILE.fullmatch(_name(one))]
            home = os.path.realpath(os.path.join(torch.folder, "lib"))
            strangers = [one for one in own if os.path.dirname(os.path.realpath(one.path)) != home]
            for loaded in objects:
                if _is_ours(loaded) or loaded.path.startswith(torch.folder + os.sep):
                    self.lacks += _versions_lacking(loaded, self._process) or _cuda_lacking(loaded, self._process)
                    # Comparing all of torch's symbols is slow, and needless while its files come from one folder.
                    if strangers and not NVIDIA_FILE.fullmatch(_name(loaded)):
                        self.lacks += _torch_lacking(loaded, own, strangers[0].path)

    def lacks_of(self, extension: str, elsewhere: Mapping[str, Sequence[str]]) -> list[Lack]:
        """Once torch is imported. `elsewhere` lists files by name that a package may load by itself beforehand."""
        process = self._process.fork()
        attempt = process.open(extension)
        lacks, objects = [], [*attempt.new]
        for lack in attempt.lacks:
            copies = elsewhere.get(lack.name, ()) if lack.kind == "library" else ()
            if copies and not TORCH_OWN_FILE.fullmatch(lack.name):
                objects += process.open(max(copies, key=lambda path: len(os.path.commonpath([path, extension])))).new
            else:
                lacks.append(lack)
        if not objects or any(TORCH_OWN_FILE.fullmatch(lack.name) for lack in lacks):
            return lacks
        first = objects[0]
        lacks = _torch_lacking(first, process.objects) + lacks
        return lacks or _versions_lacking(first, process) or _cuda_lacking(first, process)


def _name(loaded: Loaded) -> str:
    return loaded.elf.soname or os.path.basename(loaded.path)


def _is_ours(loaded: Loaded) -> bool:
    return is_torch_or_nvidia(_name(loaded))


def _undefined(symbols: Iterable[bytes], scope: Iterable[Loaded]) -> list[bytes]:
    ordered = sorted(scope, key=lambda loaded: (not _name(loaded).startswith(_MOST_WANTED), not _is_ours(loaded)))
    return [symbol for symbol in symbols if not any(loaded.elf.defines(symbol) for loaded in ordered)]


def _torch_lacking(loaded: Loaded, scope: Iterable[Loaded], provider: str = "") -> list[Lack]:
    wanted = [symbol for symbol in loaded.elf.imports if TORCH_OWN_SYMBOL.match(symbol.decode("latin-1"))]
    absent = _undefined(wanted, scope)
    return [Lack(loaded.path, "symbol", os.fsdecode(absent[0]), provider, len(absent))] if absent else []


def _cuda_lacking(loaded: Loaded, process: Process) -> list[Lack]:
    # torch may open its own copy by its path, after another has taken the name. Nothing binds to that one.
    scope = [one for one in process.objects if process.named(_name(one)) in (one, None) and one is not loaded]
    needed = [one for one in scope if _name(one) in loaded.elf.needed and NVIDIA_FILE.fullmatch(_name(one))]
    wanted = [symbol for symbol in loaded.elf.imports if _FAMILY.match(symbol)] if needed else []
    by_provider: dict[str, list[str]] = {}
    for symbol in _undefined(_undefined(wanted, needed), scope):
        family = _FAMILY.match(symbol)
        assert family
        providers = [one for one in needed if stem_of(_name(one)).startswith(family[1].decode())]
        if providers:
            provider = min(providers, key=lambda one: (one.found_by in ("RPATH", "RUNPATH"), len(_name(one))))
            by_provider.setdefault(provider.path, []).append(os.fsdecode(symbol))
    return [Lack(loaded.path, "symbol", names[0], provider, len(names)) for provider, names in by_provider.items()]


def _versions_lacking(loaded: Loaded, process: Process) -> list[Lack]:
    """A library with no versions at all is only warned of."""
    for library, version in loaded.elf.versions_needed:
        provider = process.named(library)
        if provider and provider.elf.versions and version not in provider.elf.versions:
            return [Lack(loaded.path, "version", version, provider.path)]
    return []
