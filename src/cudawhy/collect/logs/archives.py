"""The members of tar and zip archives, as streams. Nothing is extracted to disk."""

import os
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, cast

from cudawhy.collect.logs.compression import ZIP_MAGIC, decompress_frame
from cudawhy.collect.logs.folders import may_be_log
from cudawhy.collect.logs.stream import BLOCK_SIZE, MAX_MEMBERS, Reading, Stream

Member = tuple[str, Iterator[bytes]]

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, struct.error)
_ZIP_HEADER = struct.Struct("<4s2xHH8xI4xHH")
_ENCRYPTED, _SIZE_FOLLOWS = 0x1, 0x8
_MAX_ZIP_INDEX = 400 * MAX_MEMBERS
_TAR_RECORD = 512
_MAX_TAR_HEADER = 1 << 20
_TAR_EXTENSIONS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)


def _take(stream: Stream, size: int) -> Iterator[bytes]:
    while size > 0 and (block := stream.read(min(size, BLOCK_SIZE))):
        size -= len(block)
        yield block


def tar_members(stream: Stream, name: str, reading: Reading) -> Iterator[Member]:
    # tarfile parses the headers alone: its own reader drops the last block of a cut member, and takes any
    # size of header into memory.
    long_name = None
    while (record := stream.read(_TAR_RECORD)).strip(b"\0"):
        try:
            header = tarfile.TarInfo.frombuf(record, "utf-8", "replace")
        except _DAMAGE:
            break
        if not reading.admit_member(name):
            return
        content = _take(stream, header.size)
        if header.type in _TAR_EXTENSIONS and header.size < _MAX_TAR_HEADER:
            long_name = _long_name(header.type, b"".join(content)) or long_name
        else:
            member, long_name = long_name or header.name, None
            if header.isreg():
                yield member, content
            elif header.issym() and header.linkname.startswith(("/", "..")) and may_be_log(header.name):
                reading.leave_unread(f"{name}/{member}", "is a link out of the archive. Pack with tar -h")
        deque(content, maxlen=0)
        stream.read(-header.size % _TAR_RECORD)
    if record.strip(b"\0") or not record:
        reading.damaged(name)


def _long_name(kind: bytes, content: bytes) -> str | None:
    if kind == tarfile.GNUTYPE_LONGNAME:
        return content.rstrip(b"\0").decode(errors="replace")
    return content.partition(b" path=")[2].partition(b"\n")[0].decode(errors="replace") or None


def zip_members(stream: Stream, file: IO[bytes] | None, name: str, reading: Reading) -> Iterator[Member]:
    """`file` is the archive itself where it can seek; else the stream is spooled, since a zip's index comes last."""
    with ExitStack() as stack:
        if file is None:
            file = cast("IO[bytes]", stack.enter_context(tempfile.TemporaryFile()))
            file.writelines(stream)
        else:
            reading.stored_bytes = os.fstat(file.fileno()).st_size
        if _index_size(file) > _MAX_ZIP_INDEX:
            reading.too_many_members(name)
            return
        try:
            archive = stack.enter_context(zipfile.ZipFile(file))
            # An archive cut after a stored inner zip seems to end with that zip's index.
            whole = any(info.header_offset == 0 for info in archive.infolist())
        except (*_DAMAGE, NotImplementedError):
            whole = False
        if not whole:
            reading.damaged(name)
            file.seek(0)
            yield from _salvage(Stream(iter(lambda: file.read(BLOCK_SIZE), b"")), name, reading)
            return
        for info in archive.infolist():
            if not reading.admit_member(name):
                return
            if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                why = "encrypted" if info.flag_bits & _ENCRYPTED else "not packed with deflate"
                reading.refuse(f"{name}/{info.filename}", f"is {why}. Unpack it first")
            elif not info.is_dir():
                yield info.filename, reading.unpacked(name, _zip_content(archive, info, name, reading))


def _index_size(file: IO[bytes]) -> int:
    """zipfile holds the whole index in memory, so its size is looked up first."""
    file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16) - 128, 0))
    end = file.read()
    for magic, offset, width in ((b"PK\x06\x06", 40, 8), (b"PK\x05\x06", 12, 4)):
        if (at := end.rfind(magic)) >= 0:
            return int.from_bytes(end[at + offset : at + offset + width], "little")
    return 0


def _zip_content(archive: zipfile.ZipFile, info: zipfile.ZipInfo, name: str, reading: Reading) -> Iterator[bytes]:
    try:
        with archive.open(info) as member:
            yield from iter(lambda: member.read(BLOCK_SIZE), b"")
    except (*_DAMAGE, NotImplementedError):
        reading.damaged(f"{name}/{info.filename}")


def _salvage(stream: Stream, name: str, reading: Reading) -> Iterator[Member]:
    """Walks the members' own headers, for a zip that has lost its index."""
    while len(header := stream.read(_ZIP_HEADER.size)) == _ZIP_HEADER.size and reading.admit_member(name):
        magic, flags, method, size, name_size, extra_size = _ZIP_HEADER.unpack(header)
        if magic != ZIP_MAGIC or flags & _ENCRYPTED:
            return
        member = stream.read(name_size).decode(errors="replace")
        stream.read(extra_size)
        deflated = method == zipfile.ZIP_DEFLATED
        content = decompress_frame("deflate", stream, name, reading) if deflated else _take(stream, size)
        content = reading.unpacked(name, content)
        yield member, content
        deque(content, maxlen=0)
        if flags & _SIZE_FOLLOWS:
            stream.read(max(stream.peek(32).find(ZIP_MAGIC), 0))
