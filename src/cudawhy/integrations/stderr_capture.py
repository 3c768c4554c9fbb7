"""Reads what this process writes to standard error, where a kernel's assertion goes, without changing it."""

import atexit
import contextlib
import os
import sys

from cudawhy.collect.process.helpers.pipe_copier import Ends
from cudawhy.collect.process.output import STDERR, alike, reader_for
from cudawhy.injected.guard.patches import Patches
from cudawhy.injected.guard.streams import NativeMessages, copy_writes, identity

_SIZES = (96 << 10, 96 << 10)  # kept of the start and of the end
_PATIENCE = 2  # seconds
_native = NativeMessages()  # C has one stream for the whole process


class StderrTap:
    """A file is read back, and a pipe is copied. Elsewhere it has Python's writes and native code's last message."""

    def __init__(self) -> None:
        self._owner, self._undo, self._copy = os.getpid(), Patches(), Ends(*_SIZES)
        self._reader = None
        if None in map(identity, range(3)):  # anything opened here would take the closed descriptor's number
            return
        self._reader = reader_for(STDERR, _SIZES)
        if self._reader is None:
            copy_writes(self._undo, sys.__stderr__, self._add)
            with contextlib.suppress(OSError):
                _native.start()
        elif inlet := self._reader.inlet:
            for descriptor in alike(STDERR):
                self._undo.callback(_restore, descriptor, os.dup(descriptor), identity(inlet))
                os.dup2(inlet, descriptor)
            os.close(inlet)
        atexit.register(self.close)

    def _add(self, data: bytes) -> None:
        self._copy.add(_native.take() + data)

    def take(self) -> bytes:
        """What was written since the last call. All of that has been passed on when this returns."""
        return self._take(_PATIENCE)

    def _take(self, patience: float | None) -> bytes:
        if os.getpid() != self._owner:
            return b""
        if self._reader:
            ends = self._reader.take()
            self._reader.flush(patience)
        else:
            self._add(b"")
            ends, self._copy = self._copy, Ends(*_SIZES)
        return bytes(ends.head + ends.tail)

    def close(self) -> None:
        self._take(None)  # or what is written next could overtake it
        self._undo.close()
        if self._reader:
            self._reader.close()
            self._reader = None


def _restore(descriptor: int, original: int, inlet: list[int] | None) -> None:
    with contextlib.suppress(OSError):
        if identity(descriptor) == inlet:  # or someone has redirected it since
            os.dup2(original, descriptor)
        os.close(original)
