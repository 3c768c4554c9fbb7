"""What the dynamic loader reads in an ELF file."""

import os
import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import takewhile

from cudawhy.collect.machine.sections import ELF_64_LITTLE_ENDIAN, elf_sections, read_span
from cudawhy.model.errors import InputError

_DYNAMIC, _SYMBOLS, _VERSIONS_DEFINED, _VERSIONS_NEEDED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_TAG = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_GLOBAL = 1
_GNU_HASH = 0x6FFFFFF6
_HASH_HEADER = struct.Struct("<III4x")  # buckets, the first symbol in them, words of the Bloom filter
_DEFINITION = struct.Struct("<12xII")  # offsets of its name, and of the next
_WORD = struct.Struct("<I")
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
        table, strings = self._read(_DYNAMIC)
        tags: dict[int, list[str]] = {_NEEDED: [], _SONAME: [], _RPATH: [], _RUNPATH: []}
        for tag, value in takewhile(lambda entry: entry[0], _records(table, _TAG)):
            if tag in tags:
                tags[tag].append(os.fsdecode(_string(strings, value)))
        self.needed, self.soname = tags[_NEEDED], next(iter(tags[_SONAME]), "")
        self.runpath = next(iter(tags[_RUNPATH]), None)
        self.rpath = next(iter(tags[_RPATH]), None) if self.runpath is None else None

    def _read(self, kind: int) -> tuple[bytes, bytes]:
        """A section, and the strings that it points into."""
        section = next((one for one in self._sections if one.kind == kind), None)
        if section is None:
            return b"", b""
        if section.link >= len(self._sections):
            raise InputError("the file's section table is damaged")
        with open(self.path, "rb") as file:
            return read_span(file, section), read_span(file, self._sections[section.link])

    def constants(self) -> bytes:
        with open(self.path, "rb") as file:
            return b"".join(read_span(file, one) for one in self._sections if one.name == b".rodata")

    def may_name(self, *parts: bytes) -> bool:
        """A quick test that spares most files the listing of their symbols."""
        strings = self._read(_DYNAMIC)[1]
        return any(part in strings for part in parts)

    @cached_property
    def imports(self) -> list[bytes]:
        """Weak ones aside, since they may stay undefined."""
        table, strings = self._read(_SYMBOLS)
        symbols = _records(table, _SYMBOL)
        return [_string(strings, name) for name, info, section in symbols if not section and info >> 4 == _GLOBAL]

    @cached_property
    def _symbols(self) -> tuple[bytes, bytes, bytes]:
        return *self._read(_SYMBOLS), self._read(_GNU_HASH)[0]

    @cached_property
    def _defined(self) -> frozenset[bytes]:
        table, strings, _ = self._symbols
        return frozenset(_string(strings, name) for name, _, section in _records(table, _SYMBOL) if section)

    def defines(self, symbol: bytes) -> bool:
        """Through the file's own hash table where it has one, as listing all of torch's symbols is slow."""
        table, strings, hashes = self._symbols
        if not hashes:
            return symbol in self._defined
        buckets, first_hashed, bloom_words = _at(hashes, 0, _HASH_HEADER)
        start, wanted = _HASH_HEADER.size + 8 * bloom_words, _gnu_hash(symbol)
        (index,) = _at(hashes, start + 4 * (wanted % buckets), _WORD) if buckets else (0,)
        while index and index >= first_hashed:
            (found,) = _at(hashes, start + 4 * (buckets + index - first_hashed), _WORD)
            if found | 1 == wanted | 1:
                name, _, section = _at(table, index * _SYMBOL.size, _SYMBOL)
                if section and _string(strings, name) == symbol:
                    return True
            index = 0 if found & 1 else index + 1  # the low bit ends a chain
        return False

    @cached_property
    def versions(self) -> frozenset[str]:
        table, strings = self._read(_VERSIONS_DEFINED)
        names = (_at(table, start + fields[0], _WORD)[0] for start, fields in _chain(table, 0, _DEFINITION))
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


@lru_cache(1 << 14)
def _gnu_hash(symbol: bytes) -> int:
    value = 5381
    for byte in symbol:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def _records(table: bytes, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
    return layout.iter_unpack(table[: len(table) - len(table) % layout.size])


def _at(table: bytes, offset: int, layout: struct.Struct) -> tuple[int, ...]:
    if offset + layout.size > len(table):
        raise InputError("the file's table of symbols is damaged")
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
