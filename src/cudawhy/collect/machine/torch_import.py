"""The libraries that `import torch` loads on Linux, in the order that this very torch asks for them."""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from cudawhy.collect.machine.glibc_loader import PRELOAD_LISTS, Loaded, Process
from cudawhy.injected.probe.files import text_of
from cudawhy.model.machine import Interpreter, Lack, Module

_BY_TORCH = "torch's preloading"
# A wheel's folder and a file pattern, whether torch/__init__.py has them in a list, a dict or a call.
_PRELOAD = re.compile(r"""["'](\w+)["']\s*[,:]\s*["'](lib[\w-]+\.so\.\*\[0-9\])["']""")
_AFTER_SUCCESS = re.compile(r"(?s)/proc/self/maps(.*?)except OSError")
_CONDITION = re.compile(r"""["']([\w/.]+)["'] not in _maps""")


def import_torch(python: Process, torch: Module, interpreter: Interpreter) -> tuple[Process, list[Loaded], list[Lack]]:
    """The process afterwards, the objects that torch or a list of preloads adds to it, and what would not be found."""
    source = re.sub(r"(?m)^\s*#.*", "", text_of(os.path.join(torch.folder, "__init__.py")))
    global_deps = os.path.join(torch.folder, "lib", "libtorch_global_deps.so")
    process, lacks = python.fork(), list[Lack]()

    def preload(wanted: Sequence[tuple[str, str]]) -> None:
        nonlocal process
        for path in _wheel_files(wanted, torch, interpreter):
            trying = process.fork()
            if not trying.open(path, found_by=_BY_TORCH).lacks:
                process = trying

    if os.path.exists(global_deps):
        if process.open(global_deps).lacks:
            process = python.fork()
            preload(_preloads_after_failure(source))
            lacks += process.open(global_deps).lacks
        else:
            preload(_preloads_after_success(source, process))
    modules = [os.path.join(torch.folder, "_C" + suffix) for suffix in interpreter.suffixes]
    for path in [*filter(os.path.exists, modules)][:1] + glob.glob(glob.escape(torch.folder) + "/lib/libtorch_cuda.so"):
        lacks += process.open(path).lacks
    _open_later(process, torch)
    known = {id(loaded) for loaded in python.objects if loaded.found_by not in PRELOAD_LISTS}
    return process, [one for one in process.objects if id(one) not in known], list(dict.fromkeys(lacks))


def _preloads_after_failure(source: str) -> list[tuple[str, str]]:
    return _PRELOAD.findall(_AFTER_SUCCESS.sub("", source))


def _preloads_after_success(source: str, process: Process) -> list[tuple[str, str]]:
    """From torch 2.6 on. It names a few, or calls for the whole list."""
    block = _AFTER_SUCCESS.search(source)
    condition = _CONDITION.search(block[1]) if block else None
    if not block or (condition and not any(condition[1] in os.path.realpath(one.path) for one in process.objects)):
        return []
    return _PRELOAD.findall(block[1]) or (_preloads_after_failure(source) if "_preload_cuda" in block[1] else [])


def _wheel_files(wanted: Sequence[tuple[str, str]], torch: Module, interpreter: Interpreter) -> Iterator[str]:
    for folder, pattern in wanted:
        places = (f"nvidia/{folder}", f"nvidia/cu{torch.cuda.partition('.')[0]}", folder)
        patterns = (f"{glob.escape(entry)}/{place}/lib/{pattern}" for entry in interpreter.path for place in places)
        if found := next((path for one in patterns for path in glob.glob(one)), None):
            yield found


def _open_later(process: Process, torch: Module) -> None:
    """What the first convolution or decomposition loads. Most of cuDNN comes this way."""
    front = next((one for one in process.objects if re.fullmatch(r"libcudnn\.so\.\d+", one.elf.soname)), None)
    if front:
        ending = front.elf.soname.removeprefix("libcudnn")
        _open_parts(process, front, ending)
        if graph := process.named("libcudnn_graph" + ending):
            _open_parts(process, graph, ending)
    linear_algebra = os.path.join(torch.folder, "lib", "libtorch_cuda_linalg.so")
    if os.path.exists(linear_algebra):
        process.open(linear_algebra)


def _open_parts(process: Process, library: Loaded, ending: str) -> None:
    """By the names in it, since a wheel may lack a part and so get the system's (`cudnn-parts`)."""
    names = {name.decode() for name in re.findall(rb"(libcudnn_[a-z_]+)\.so", library.elf.constants())}
    for name in sorted(names, key=lambda name: ("graph" not in name, "ops" not in name, name)):
        process.open(name + ending, library)
