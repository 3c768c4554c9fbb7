"""Calls one of the driver's libraries, telling the parent of each call before it is made."""

import ctypes
import os
import sys
from typing import Any, Dict, List, Optional, Sequence

from .children import report
from .files import text_of

ABSENT = -1  # the status of a function that this version of the library lacks


class Library:
    def __init__(self, handle: ctypes.CDLL, prototypes: Dict[str, List[Any]]) -> None:
        self._handle, self._prototypes = handle, prototypes
        self.gpu = ""  # the one being asked about

    def call(self, name: str, *arguments: Any) -> int:
        function = getattr(self._handle, name, None)
        if function is None:
            return ABSENT
        function.argtypes, function.restype = self._prototypes[name], ctypes.c_int
        report(call=name, gpu=self.gpu)
        return int(function(*arguments))

    def numbers(self, name: str, *inputs: Any) -> Optional[List[int]]:
        """For a function whose remaining parameters each point to a number."""
        outputs = [pointer._type_() for pointer in self._prototypes[name][len(inputs) :]]
        status = self.call(name, *inputs, *map(ctypes.byref, outputs))
        return [output.value for output in outputs] if status == 0 else None

    def number(self, name: str, *inputs: Any) -> Optional[int]:
        found = self.numbers(name, *inputs)
        return found[0] if found else None


def load(names: Sequence[str], prototypes: Dict[str, List[Any]]) -> Optional[Library]:
    errors = []
    for name in names:
        report(call="loading " + name)
        try:
            handle = ctypes.CDLL(name)
        except OSError as error:
            errors.append(str(error).partition(" Try using")[0])
        else:
            report(path=_mapped(name))
            return Library(handle, prototypes)
    report(load_error=errors[0])
    return None


def in_system32(name: str) -> str:
    return os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", name)


def _mapped(name: str) -> str:
    """The file behind the name. The driver's files carry its version in theirs."""
    if sys.platform == "win32":
        return name
    stem = "/" + os.path.basename(name).partition(".so")[0] + ".so"
    paths = (line.split(None, 5)[-1] for line in text_of("/proc/self/maps").splitlines())
    return next((path for path in paths if stem in path), name)


def string_of(buffer: "ctypes.Array[ctypes.c_char]") -> str:
    return buffer.value.decode("utf-8", "replace")
