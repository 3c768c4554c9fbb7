"""Which architectures a library has GPU code for. Only headers are read, so compression and size do not matter.

NVIDIA does not document the container. The tests hold this reading of it against nvcc and cuobjdump.
"""

import os
import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

from cudawhy.collect.machine.sections import Section, read_record, sections_named
from cudawhy.model.errors import InputError
from cudawhy.tables.rows import Version
from cudawhy.tables.targets import Target as Target

_SECTION = b".nv_fatbin"
_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header and payload size, version (minor, major), architecture, flags
_PTX, _MACHINE_CODE = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LARGEST_ARCH = 999
_MAX_TARGETS, _MAX_TARGET_SETS = 200, 1000  # these bound the memory
_PADDING_READ = 4096


class GpuCode(NamedTuple):
    """A library has a fat binary for each source file, and not all of them have the same targets.

    torch compiles a few files for extra architectures, and its old wheels have cuDNN and cuBLAS linked in.
    The commonest set of targets is the list that the library was built with.
    """

    fat_binaries: Counter[frozenset[Target]]  # how many have each set of targets
    ptx_isa: Version = ()  # the newest version of PTX among them

    @property
    def usual(self) -> frozenset[Target]:
        return max(self.fat_binaries, key=self.fat_binaries.__getitem__, default=frozenset())

    @property
    def archs(self) -> tuple[Version, ...]:
        return tuple(sorted({target.arch for target in self.usual if not target.ptx}))

    @property
    def ptx(self) -> tuple[Version, ...]:
        return tuple(sorted({target.arch for target in self.usual if target.ptx}))


def gpu_code(path: str | os.PathLike[str]) -> GpuCode:
    """Reads an ELF or PE file. One with no GPU code has no fat binaries; a damaged one raises InputError or OSError."""
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        raise InputError("not a file")
    with open(path, "rb") as file:
        return read_gpu_code(file)


def read_gpu_code(file: IO[bytes]) -> GpuCode:
    fat_binaries: Counter[frozenset[Target]] = Counter()
    ptx_isa: Version = ()
    for section in sections_named(file, _SECTION):
        for container in _containers(file, section):
            if targets := dict(_targets(file, container)):
                fat_binaries[frozenset(targets)] += 1
                ptx_isa = max([ptx_isa, *(version for target, version in targets.items() if target.ptx)])
            if len(targets) > _MAX_TARGETS or len(fat_binaries) > _MAX_TARGET_SETS:
                raise InputError("the file has more GPU targets than any compiler makes")
    return GpuCode(fat_binaries, ptx_isa)


def _containers(file: IO[bytes], section: Section) -> Iterator[Section]:
    position = section.start
    while (position := _after_padding(file, position, section.end)) < section.end:
        magic, header_size, size = read_record(file, position, _CONTAINER)
        end = position + header_size + size
        if magic != _MAGIC or header_size < _CONTAINER.size or end > section.end:
            raise InputError(f"the fat binary at byte {position} is damaged")
        yield Section(position + header_size, end)
        position = end


def _after_padding(file: IO[bytes], position: int, end: int) -> int:
    """Linkers align the containers with zeros."""
    file.seek(position)
    while position < end and (block := file.read(min(_PADDING_READ, end - position))):
        rest = block.lstrip(b"\0")
        position += len(block) - len(rest)
        if rest:
            break
    return position


def _targets(file: IO[bytes], container: Section) -> Iterator[tuple[Target, Version]]:
    position = container.start
    while position < container.end:
        kind, header_size, size, minor, major, arch, flags = read_record(file, position, _ENTRY)
        end = position + header_size + size
        is_code = kind in (_PTX, _MACHINE_CODE)  # the other kinds are for the linker
        if header_size < _ENTRY.size or end > container.end or (is_code and not 10 <= arch <= _LARGEST_ARCH):
            raise InputError(f"the GPU code at byte {position} is damaged")
        if is_code:
            suffix = next((suffix for flag, suffix in _SUFFIXES.items() if flags & flag), "")
            yield Target(divmod(arch, 10), kind == _PTX, suffix), (major, minor)
        position = end
