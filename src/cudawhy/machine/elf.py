"""What the dynamic loader reads in an ELF file. pyelftools takes seconds over torch's 100,000 symbols."""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import IO

from cudawhy.machine.sections import ELF_64_LITTLE_ENDIAN, elf_sections, read_span
from cudawhy.model.errors import InputError

_DYNAMIC, _SYMBOLS, _VERSIONS_DEFINED, _VERSIONS_NEEDED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_TAG = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_LOCAL, _GLOBAL = 0, 1
_DEFINITION = struct.Struct("<12xII")  # offsets of its name, and of the next
_NAME = struct.Struct("<I")
_NEED = struct.Struct("<2xHIII")  # number of versions, file, offsets of the first version and of the next need
_VERSION = struct.Struct("<4xH2xII")  # flags, name, offset of the next
_WEAK_VERSION = 2
_LONGEST_STRING = 1 << 16


class Elf:
    """Raises InputError or OSError where the file cannot be read. Symbols are read when first asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            header = file.read(20)
            if not header.startswith(ELF_64_LITTLE_ENDIAN):
                raise InputError("the file is no 64-bit ELF library")
            self.processor = header[18:20]
            self._sections = elf_sections(file)
            tags: dict[int, list[str]] = {_NEEDED: [], _SONAME: [], _RPATH: [], _RUNPATH: []}
            table, strings = self._table(file, _DYNAMIC)
            for tag, value in _records(table, _TAG):
                if tag == 0:
                    break
                if tag in tags:
                    tags[tag].append(os.fsdecode(_string(strings, value)))
        self.needed, self.soname = tags[_NEEDED], next(iter(tags[_SONAME]), "")
        self.runpath = next(iter(tags[_RUNPATH]), None)
        self.rpath = next(iter(tags[_RPATH]), None) if self.runpath is None else None

    def _table(self, file: IO[bytes], kind: int) -> tuple[bytes, bytes]:
        """A section, and the strings that it points into."""
        for section in self._sections:
            if section.kind == kind:
                if section.link >= len(self._sections):
                    raise InputError("the file's section table is damaged")
                return read_span(file, section.span), read_span(file, self._sections[section.link].span)
        return b"", b""

    def _read(self, kind: int) -> tuple[bytes, bytes]:
        with open(self.path, "rb") as file:
            return self._table(file, kind)

    @cached_property
    def imports(self) -> list[bytes]:
        """Weak ones aside, since they may stay undefined."""
        table, strings = self._read(_SYMBOLS)
        symbols = _records(table, _SYMBOL)
        return [_string(strings, name) for name, info, section in symbols if not section and info >> 4 == _GLOBAL]

    @cached_property
    def exports(self) -> frozenset[bytes]:
        table, strings = self._read(_SYMBOLS)
        symbols = _records(table, _SYMBOL)
        return frozenset(_string(strings, name) for name, info, section in symbols if section and info >> 4 != _LOCAL)

    @cached_property
    def versions(self) -> frozenset[str]:
        table, strings = self._read(_VERSIONS_DEFINED)
        names = (_at(table, start + fields[0], _NAME)[0] for start, fields in _chain(table, 0, _DEFINITION))
        return frozenset(os.fsdecode(_string(strings, name)) for name in names)

    @cached_property
    def versions_needed(self) -> list[tuple[str, str]]:
        """Each with the library that must have it."""
        table, strings = self._read(_VERSIONS_NEEDED)
        return [
            (os.fsdecode(_string(strings, library)), os.fsdecode(_string(strings, name)))
            for start, (count, library, first, _) in _chain(table, 0, _NEED)
            for _, (flags, name, _) in (_chain(table, start + first, _VERSION) if count else ())
            if not flags & _WEAK_VERSION
        ]


def _records(table: bytes, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
    return layout.iter_unpack(table[: len(table) - len(table) % layout.size])


def _at(table: bytes, offset: int, layout: struct.Struct) -> tuple[int, ...]:
    if offset + layout.size > len(table):
        raise InputError("the file's table of versions is damaged")
    return layout.unpack_from(table, offset)


def _chain(table: bytes, offset: int, layout: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Records whose last field is the distance to the next."""
    while table:
        fields = _at(table, offset, layout)
        yield offset, fields
        if not fields[-1]:
            return
        offset += fields[-1]


def _string(strings: bytes, start: int) -> bytes:
    end = strings.find(b"\0", min(start, len(strings)), min(start + _LONGEST_STRING, len(strings)))
    if end < 0:
        raise InputError("the file's table of names is damaged")
    return strings[start:end]
