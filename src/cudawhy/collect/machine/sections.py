"""Finds sections in an ELF or PE file, reading only its headers."""

import os
import struct
from typing import IO, Any, NamedTuple

from cudawhy.model.errors import InputError

ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_MAX_SECTIONS = 1 << 20
_MAX_TABLE = 64 << 20  # bounds the memory that a damaged size can ask for
_ELF_HEADER = struct.Struct("<40xQ10xHHH")  # the section table's offset, entry size and length; the names' section
_ELF_SECTION = struct.Struct("<II16xQQI20x")  # name, type, offset, size, link
_ELF_NOT_IN_FILE = 8  # SHT_NOBITS
_ELF_INDEX_ELSEWHERE = 0xFFFF  # SHN_XINDEX
_DOS_HEADER = struct.Struct("<60xI")  # offset of the PE header
_PE_HEADER = struct.Struct("<4s2xH12xH2x")  # signature, number of sections, size of the optional header
_PE_SECTION = struct.Struct("<8sIIII16x")  # name, size and address in memory, size and offset in the file
_LONGEST_NAME = 64


class Section(NamedTuple):
    start: int  # in the file
    end: int
    name: bytes = b""
    kind: int = 0  # ELF's type
    link: int = 0  # in ELF, the section that holds its strings
    address: int = 0  # in PE


def read_span(file: IO[bytes], span: Section) -> bytes:
    if span.end > file.seek(0, os.SEEK_END):
        raise InputError("the file is cut short")
    if span.end - span.start > _MAX_TABLE:
        raise InputError("the file has a larger table than any linker makes")
    file.seek(span.start)
    return file.read(span.end - span.start)


def read_record(file: IO[bytes], offset: int, layout: struct.Struct) -> tuple[Any, ...]:
    file.seek(offset)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise InputError("the file is cut short")
    return layout.unpack(data)


def sections_named(file: IO[bytes], name: bytes) -> list[Section]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(len(ELF_64_LITTLE_ENDIAN))
    if magic == ELF_64_LITTLE_ENDIAN:
        sections = [section for section in elf_sections(file) if section.name == name]
    elif magic.startswith(b"MZ"):
        sections = [section for section in pe_sections(file)[1] if section.name == name[:8]]  # PE keeps eight bytes
    else:
        raise InputError("the file is neither a 64-bit ELF library nor a Windows DLL")
    if any(section.kind == _ELF_NOT_IN_FILE for section in sections):
        raise InputError("the file holds only debugging symbols")
    if any(section.end > size for section in sections):
        raise InputError("the file is cut short")
    return sections


def elf_sections(file: IO[bytes]) -> list[Section]:
    table, entry_size, count, names_index = read_record(file, 0, _ELF_HEADER)
    if not table or entry_size != _ELF_SECTION.size:
        raise InputError("the file has no readable section table")
    # Numbers too large for the file's header stand in the first section's.
    *_, large_count, large_index = _ELF_SECTION.unpack(read_span(file, Section(table, table + entry_size)))
    count = count or large_count
    names_index = large_index if names_index == _ELF_INDEX_ELSEWHERE else names_index
    if not 0 < names_index < count <= _MAX_SECTIONS:
        raise InputError("the file's section table is damaged")
    headers = list(_ELF_SECTION.iter_unpack(read_span(file, Section(table, table + count * entry_size))))
    _, _, names_start, names_size, _ = headers[names_index]
    names = read_span(file, Section(names_start, names_start + names_size))
    return [
        Section(start, start + size, names[name : name + _LONGEST_NAME].partition(b"\0")[0], kind, link)
        for name, kind, start, size, link in headers
    ]


def pe_sections(file: IO[bytes]) -> tuple[Section, list[Section]]:
    """The optional header, and the sections."""
    (header,) = read_record(file, 0, _DOS_HEADER)
    signature, count, optional_size = read_record(file, header, _PE_HEADER)
    if signature != b"PE\0\0":
        raise InputError("the file starts like a Windows DLL, but is none")
    optional = Section(header + _PE_HEADER.size, table := header + _PE_HEADER.size + optional_size)
    headers = _PE_SECTION.iter_unpack(read_span(file, Section(table, table + count * _PE_SECTION.size)))
    return optional, [
        Section(start, start + min(size_in_memory, size), name.rstrip(b"\0"), address=address)
        for name, size_in_memory, address, size, start in headers
    ]
