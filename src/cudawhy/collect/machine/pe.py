"""What Windows' loader reads in a DLL."""

import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import IO

from cudawhy.collect.machine.sections import Section, pe_sections, read_record, read_span
from cudawhy.model.errors import InputError

_DIRECTORIES = struct.Struct("<H110xI4xI4x")  # magic, and the addresses of the exports and the imports
_64_BITS = 0x20B
_IMPORT = struct.Struct("<I8xII")  # addresses of the list of names, of the DLL's name, and of the slots to fill
_EXPORTS = struct.Struct("<24xI4xI")  # the number of names, and the address of their list
_ENTRY = struct.Struct("<Q")
_BY_NUMBER = 1 << 63
_MAX_NAMES = 1 << 16
_LONGEST_NAME = 4100  # Microsoft's compiler hashes any name over 4,096


class Pe:
    """Raises InputError or OSError where the file cannot be read. DLLs that are loaded on first use are left out."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            header, self._sections = pe_sections(file)
            if any(section.end > file.seek(0, 2) for section in self._sections):
                raise InputError("the file is cut short")
            long_enough = header.end - header.start >= _DIRECTORIES.size
            magic, exports, imports = read_record(file, header.start, _DIRECTORIES) if long_enough else (0, 0, 0)
            self._exports = exports if magic == _64_BITS else 0
            self._lists = dict(self._descriptors(file, imports)) if magic == _64_BITS and imports else {}
        self.needed = list(self._lists)

    def _offset(self, address: int) -> int:
        for section in self._sections:
            if 0 <= address - section.address < section.end - section.start:
                return section.start + address - section.address
        raise InputError("the file's tables are damaged")

    def _name(self, file: IO[bytes], address: int) -> str:
        file.seek(self._offset(address))
        return file.read(_LONGEST_NAME).partition(b"\0")[0].decode("latin-1")

    def _descriptors(self, file: IO[bytes], address: int) -> Iterator[tuple[str, int]]:
        for position in count(address, _IMPORT.size):
            names, dll, slots = read_record(file, self._offset(position), _IMPORT)
            if not dll:
                return
            yield self._name(file, dll), names or slots

    def imports_from(self, dll: str) -> list[str]:
        names = []
        with open(self.path, "rb") as file:
            for index in range(_MAX_NAMES):
                (entry,) = read_record(file, self._offset(self._lists[dll] + index * _ENTRY.size), _ENTRY)
                if not entry:
                    break
                if not entry & _BY_NUMBER:
                    names.append(self._name(file, entry + 2))  # after a hint of two bytes
        return names

    @cached_property
    def exports(self) -> frozenset[str]:
        if not self._exports:
            return frozenset()
        with open(self.path, "rb") as file:
            number, address = read_record(file, self._offset(self._exports), _EXPORTS)
            start = self._offset(address) if number else 0
            table = read_span(file, Section(start, start + 4 * min(number, _MAX_NAMES)))
            return frozenset(self._name(file, name) for (name,) in struct.iter_unpack("<I", table))
