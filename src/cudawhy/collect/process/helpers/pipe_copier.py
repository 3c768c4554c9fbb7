"""Copies one pipe into another, keeps both ends of what passes, and hands them over when asked.

It is a process, since a thread would lose a crash's last words, and would wait for ever on a writer that holds the GIL.
Its standard input is what was written, its standard output a socket for requests, and its standard error the way on.
A request is any byte. The reply is HEADER, the two ends, and then one more byte once all of it has been passed on.
"""

import contextlib
import os
import select
import signal
import struct

SOURCE, REQUESTS, DESTINATION = 0, 1, 2
HEADER = struct.Struct("QQQ")  # the lengths of the head and the tail, and the lines between them
_LARGEST_PIPE = 1 << 20


class Ends:
    """The start and the end of a stream of any length."""

    def __init__(self, head_size: int, tail_size: int) -> None:
        self.head, self.tail, self.dropped_lines = bytearray(), bytearray(), 0
        self._head_size, self._tail_size = head_size, tail_size

    def add(self, data: bytes) -> None:
        room = self._head_size - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        if (excess := len(self.tail) - self._tail_size) > 0:
            self.dropped_lines += self.tail.count(b"\n", 0, excess)
            del self.tail[:excess]


class Copier:
    def __init__(self, sizes: list[int]) -> None:
        self._sizes, self._ends = sizes, Ends(*sizes)
        self._unwritten = bytearray()
        self._owed = 0  # requests that wait for the unwritten bytes
        self._open = {SOURCE, REQUESTS, DESTINATION}

    def run(self) -> None:
        while self._open:
            poll = select.poll()
            if REQUESTS in self._open:
                poll.register(REQUESTS, select.POLLIN)
            if SOURCE in self._open and not self._unwritten:
                poll.register(SOURCE, select.POLLIN)
            if DESTINATION in self._open:
                poll.register(DESTINATION, select.POLLOUT if self._unwritten else 0)
            ready = dict(poll.poll())
            if SOURCE in ready:
                self._read()
            if DESTINATION in ready and not (self._unwritten and self._write()):
                self._read()
                self._unwritten.clear()
                self._close(SOURCE)  # the reader has left, and the program must find that out
            if REQUESTS in ready:
                self._reply()
            if not self._unwritten:
                self._send(b"." * self._owed)
                self._owed = 0
                if SOURCE not in self._open:
                    self._close(DESTINATION)

    def _close(self, descriptor: int) -> None:
        if descriptor in self._open:
            self._open.remove(descriptor)
            os.close(descriptor)

    def _read(self) -> None:
        if SOURCE in self._open:
            with contextlib.suppress(BlockingIOError):
                data = os.read(SOURCE, _LARGEST_PIPE)
                self._unwritten += data
                self._ends.add(data)
                if not data:
                    self._close(SOURCE)

    def _write(self) -> bool:
        """Whole lines of at most PIPE_BUF, which no other writer to the same pipe can cut in two."""
        size = select.PIPE_BUF
        if len(self._unwritten) > size:
            size = self._unwritten.rfind(b"\n", 0, size) + 1 or size
        try:
            del self._unwritten[: os.write(DESTINATION, self._unwritten[:size])]
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True

    def _reply(self) -> None:
        with contextlib.suppress(OSError):
            if os.read(REQUESTS, 1):
                self._read()
                ends, self._ends = self._ends, Ends(*self._sizes)
                self._send(HEADER.pack(len(ends.head), len(ends.tail), ends.dropped_lines) + ends.head + ends.tail)
                self._owed += 1
                return
        self._close(REQUESTS)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(REQUESTS, data) :]


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # schedulers signal every process of a job
    os.set_blocking(SOURCE, False)
    if not os.fork():  # so that the program's own wait() never meets it
        Copier([int(size) for size in os.environ["SETTING"].split()]).run()
