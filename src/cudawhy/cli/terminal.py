"""Standard input, Ctrl-C and the progress line."""

import codecs
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cudawhy.collect.logs.compression import ZIP_MAGIC, compression_of
from cudawhy.collect.logs.encoding import is_binary, wide_encoding
from cudawhy.collect.logs.stream import BLOCK_SIZE
from cudawhy.model.errors import InputError
from cudawhy.model.text import one_line, without_controls

_QUIET_SECONDS = 0.5  # before any progress shows
_REDRAW_SECONDS = 0.1
_LAST_WORDS_SECONDS = 0.5  # Ctrl-C reaches the job too, and it prints as it dies


class Console:
    """Everything that goes to standard error while the input is read."""

    def __init__(self) -> None:
        self.interrupted = False
        self._on_terminal = sys.stderr.isatty()
        self._echoing = False
        self._read = 0
        self._drawn = 0
        self._next_draw = time.monotonic() + _QUIET_SECONDS

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The first Ctrl-C ends the input, and a second one the program."""

        def interrupt(number: int, frame: object) -> None:
            if self.interrupted:
                raise KeyboardInterrupt
            self.interrupted = True

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
            self._draw("")

    @contextmanager
    def stages(self) -> Iterator[Callable[[str], None]]:
        try:
            yield lambda stage: self._draw(f"{stage} ..." if self._on_terminal else "")
        finally:
            self._draw("")

    def progress(self, name: str, size: int) -> None:
        self._read += size
        if self._on_terminal and not self._echoing and time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + _REDRAW_SECONDS
            self._draw(f"reading {one_line(name)[-40:]}: {self._read / 1e6:,.0f} MB")

    def _draw(self, text: str) -> None:
        if text or self._drawn:
            sys.stderr.write(f"\r{text.ljust(self._drawn)}\r")
            sys.stderr.flush()
            self._drawn = len(text)

    def standard_input(self) -> Iterator[bytes]:
        if sys.stdin is None:
            raise InputError("standard input is closed. Name a file to read")
        descriptor = sys.stdin.fileno()
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISDIR(mode):
            raise InputError("standard input is a folder. Name it as an argument")
        if stat.S_ISREG(mode):
            return self._redirected(descriptor)
        if sys.stdin.isatty():
            end = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
            print(f"Paste the error or log, then press Enter and {end}:", file=sys.stderr)
            self._echoing = True  # the terminal does it
            return self._live(descriptor)
        return self._echoed(self._live(descriptor)) if self._on_terminal else self._live(descriptor)

    def _redirected(self, descriptor: int) -> Iterator[bytes]:
        while not self.interrupted and (block := os.read(descriptor, BLOCK_SIZE)):
            yield block

    def _live(self, descriptor: int) -> Iterator[bytes]:
        """Reads in a thread, since on Windows nothing else can wait for a pipe and for Ctrl-C at once."""
        import queue
        import threading

        blocks: queue.Queue[bytes] = queue.Queue(16)
        at_console = os.name == "nt" and sys.stdin.isatty()

        def pump() -> None:
            try:
                while block := sys.stdin.buffer.readline() if at_console else os.read(descriptor, BLOCK_SIZE):
                    blocks.put(block)
            except OSError:
                pass  # a terminal that has hung up has no more to say
            blocks.put(b"")

        threading.Thread(target=pump, daemon=True).start()
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if self.interrupted and deadline is None:
                deadline = time.monotonic() + _LAST_WORDS_SECONDS
            try:
                block = blocks.get(timeout=0.05)
            except queue.Empty:
                continue
            if not block:
                return
            yield block

    def _echoed(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        decoder = None
        last = "\n"
        for index, block in enumerate(blocks):
            if index == 0 and not (compression_of(block) or is_binary(block[:4096]) or block.startswith(ZIP_MAGIC)):
                decoder = codecs.getincrementaldecoder(wide_encoding(block[:4096]) or "utf-8")("replace")
                self._echoing = True
            if decoder and (text := without_controls(decoder.decode(block))):
                sys.stderr.write(text)
                sys.stderr.flush()
                last = text[-1]
            yield block
        if decoder:
            sys.stderr.write("\n" if last == "\n" else "\n\n")
