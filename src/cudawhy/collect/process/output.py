"""Reads what is written to standard output and error, where the writer cannot notice: in a file, or in a pipe.

A terminal, a socket or a device cannot be read back. For those, `injected/guard/streams.py` copies what it can.
"""

import contextlib
import os
import socket
import stat
import sys
from collections.abc import Sequence

from cudawhy.collect.process.helpers import start_helper
from cudawhy.collect.process.helpers.pipe_copier import HEADER, Ends

STDOUT, STDERR = 1, 2
_BLOCK = 1 << 20
_LONGEST_COUNTED = 1 << 30  # bytes; the middle of a longer file is skipped, and later lines lose their numbers
_REPLY_SECONDS = 10


class FileReader:
    """The program writes to the real file, which is opened a second time to read."""

    inlet = None

    def __init__(self, descriptor: int, sizes: tuple[int, int]) -> None:
        import fcntl

        self._sizes = sizes
        self._file = open(f"/proc/self/fd/{descriptor}", "rb", buffering=0)  # noqa: SIM115
        appends = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
        self._file.seek(os.fstat(descriptor).st_size if appends else os.lseek(descriptor, 0, os.SEEK_CUR))

    def take(self) -> Ends:
        """What was written since the last call."""
        ends, file = Ends(*self._sizes), self._file
        with contextlib.suppress(OSError):
            size = os.fstat(file.fileno()).st_size
            if size < file.tell():  # it was emptied since
                file.seek(0)
            if size - file.tell() > _LONGEST_COUNTED:
                ends.add(file.read(self._sizes[0]))
                file.seek(size - self._sizes[1] - _BLOCK)
            while block := file.read(min(_BLOCK, size - file.tell())):
                ends.add(block)
        return ends

    def flush(self, seconds: float | None) -> None:
        pass

    def close(self) -> None:
        self._file.close()


class PipeReader:
    """The program writes to `inlet`, a pipe like the real one, and a helper process passes that on."""

    def __init__(self, descriptor: int, sizes: tuple[int, int]) -> None:
        import fcntl
        import select

        poll = select.poll()
        poll.register(descriptor, 0)
        if poll.poll(0) or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            raise BrokenPipeError  # no reader, or not a plain way out: only the real one behaves like it
        self._sizes, self._unflushed = sizes, False
        self._requests, theirs = socket.socketpair()
        source, self.inlet = os.pipe()
        os.set_blocking(self.inlet, os.get_blocking(descriptor))
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ))
        with theirs, open(source, "rb"):
            setting = " ".join(map(str, sizes))
            streams = {"stdin": source, "stdout": theirs.fileno(), "stderr": descriptor}
            if start_helper("pipe_copier", setting, (), start_new_session=True, **streams).wait():
                raise ChildProcessError

    def take(self) -> Ends:
        """What was written since the last call."""
        ends = Ends(*self._sizes)
        self.flush(_REPLY_SECONDS)
        with contextlib.suppress(OSError):
            if not self._unflushed:
                self._requests.settimeout(_REPLY_SECONDS)
                self._requests.sendall(b"?")
                head, tail, ends.dropped_lines = HEADER.unpack(self._receive(HEADER.size))
                ends.head, ends.tail, self._unflushed = self._receive(head), self._receive(tail), True
        return ends

    def _receive(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (more := self._requests.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data

    def flush(self, seconds: float | None) -> None:
        """Waits until what was taken has reached the real pipe."""
        with contextlib.suppress(OSError):
            if self._unflushed:
                self._requests.settimeout(seconds)
                self._receive(1)
                self._unflushed = False

    def close(self) -> None:
        self._requests.close()


Reader = FileReader | PipeReader


def reader_for(descriptor: int, sizes: tuple[int, int]) -> Reader | None:
    """The sizes are how much to keep of the start and of the end."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISREG(mode):
                return FileReader(descriptor, sizes)
            if stat.S_ISFIFO(mode):
                return PipeReader(descriptor, sizes)
    return None


def alike(descriptor: int) -> Sequence[int]:
    """The streams that lead where this one does. They share a reader, which keeps their order."""
    with contextlib.suppress(OSError):
        if os.path.sameopenfile(STDOUT, STDERR):
            return STDOUT, STDERR
    return (descriptor,)
