"""The smallest ELF and PE files that hold fat binaries."""

import struct


def fat_binary(archs=(), ptx=(), isa=(8, 0)):
    """An architecture is a number, or a string such as "90a"."""
    entries = b"".join(
        struct.pack("<HHIQ8xHHI8xQ16x", kind, 0x101, 64, 8, isa[1], isa[0], int(str(arch).rstrip("af")), _flags(arch))
        + b"payload!"
        for kind, numbers in ((2, archs), (1, ptx))
        for arch in numbers
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def _flags(arch):
    return {"a": 0x100000, "f": 0x200000}.get(str(arch)[-1], 0)


def elf(section):
    names = b"\0.shstrtab\0.nv_fatbin\0"
    header = struct.pack("<6s34xQ10xHHH", b"\x7fELF\x02\x01", 64 + len(names) + len(section), 64, 3, 1)
    table = [(0, 0, 0, 0), (1, 3, 64, len(names)), (11, 1, 64 + len(names), len(section))]
    return header + names + section + b"".join(struct.pack("<II16xQQ24x", *row) for row in table)


def dll(section):
    headers = struct.pack("<2s58xI4s2xH16x", b"MZ", 64, b"PE\0\0", 1)
    table = struct.pack("<8sI4xII16x", b".nv_fatb", len(section), len(section), len(headers) + 40)
    return headers + table + section


LOAD = """
import ctypes, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
print(*{line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}, sep="\\n")
"""
