"""Decompresses a stream in bounded memory, and keeps what comes before any damage.

`lzma.open` and `bz2.open` would pass over a damaged later frame, or text after the last one, in silence.
"""

import sys
import zlib
from collections.abc import Iterator
from typing import Protocol

from cudawhy.collect.logs.stream import BLOCK_SIZE, Reading, Stream

# A decompressor that meets damage drops the output of that call, so it is fed little at a time.
_FEED = 16 << 10
_MAX_WINDOW_BITS = 26
_MAX_FRAMES = 200_000
ZIP_MAGIC = b"PK\x03\x04"
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\x00": "xz", b"P*M\x18": "zstd"}


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _Inflater:
    """zlib, with the interface that the other three share."""

    def __init__(self, window_bits: int) -> None:
        self._zlib = zlib.decompressobj(window_bits)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(output) < max_length
        return output


def compression_of(head: bytes) -> str | None:
    if head[:3] == b"BZh" and head[4:10] == b"1AY&SY":
        return "bzip2"
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)


def _open(kind: str) -> tuple[Decompressor, type[Exception]]:
    if kind == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=(1 << _MAX_WINDOW_BITS) + (4 << 20)), lzma.LZMAError
    if kind == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if kind == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_BITS + 1}
        return zstd.ZstdDecompressor(options=options), zstd.ZstdError
    return _Inflater(31 if kind == "gzip" else -15), zlib.error


def decompress_frame(kind: str, stream: Stream, name: str, reading: Reading) -> Iterator[bytes]:
    """One frame of `kind`, which may also be a zip member's "deflate". What follows it stays in the stream."""
    decompressor, failure = _open(kind)
    while not decompressor.eof:
        data = stream.read(_FEED) if decompressor.needs_input else b""
        if decompressor.needs_input and not data:
            reading.damaged(name)
            return
        try:
            yield decompressor.decompress(data, BLOCK_SIZE)
        except failure as error:
            if "memory" in str(error).lower():
                reading.give_up(name, "needs too much memory to unpack")
            reading.damaged(name)
            return
    stream.unread(decompressor.unused_data)


def decompress(kind: str, stream: Stream, name: str, reading: Reading) -> Iterator[bytes]:
    """Every frame, since compressed logs are often appended to."""
    for _ in range(_MAX_FRAMES):
        if compression_of(stream.peek(10)) != kind or reading.exhausted:
            if stream.peek(BLOCK_SIZE).strip(b"\0\r\n"):  # more than padding
                reading.damaged(name)
            return
        yield from decompress_frame(kind, stream, name, reading)
    reading.give_up(name, f"holds more than {_MAX_FRAMES:,} compressed frames")
