"""Reads the index of libraries that ldconfig writes (sysdeps/generic/dl-cache.h in glibc)."""

import os
import struct

from cudawhy.injected.probe.files import bytes_of

_MAGIC = b"glibc-ld.so.cache1.1"  # an older format may come before it
_HEADER = struct.Struct("<20xI24x")  # the number of entries
_ENTRY = struct.Struct("<4xII4xQ")  # name, path, and the processor features that the copy needs


def cached_libraries(path: str = "/etc/ld.so.cache") -> dict[str, list[str]]:
    """Each name's paths, in the order that the loader tries them."""
    whole = bytes_of(path, 32 << 20)
    data = whole[whole.find(_MAGIC) :] if _MAGIC in whole else b""
    if len(data) < _HEADER.size:
        return {}
    count = min(_HEADER.unpack_from(data)[0], (len(data) - _HEADER.size) // _ENTRY.size)
    libraries: dict[str, list[str]] = {}
    for *offsets, features in _ENTRY.iter_unpack(data[_HEADER.size : _HEADER.size + count * _ENTRY.size]):
        if not features:
            name, target = (os.fsdecode(data[start : data.find(b"\0", start)]) for start in offsets)
            libraries.setdefault(name, []).append(target)
    return libraries
