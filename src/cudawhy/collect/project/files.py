"""Opens a project's files, whatever they are and however they were saved."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

from cudawhy.collect.logs.encoding import SNIFF_SIZE, decode, is_binary, searchable
from cudawhy.model.errors import InputError
from cudawhy.model.facts import Origin
from cudawhy.model.pins import Spot, Syntax
from cudawhy.model.text import ESCAPE_SEQUENCE, one_line

OPENED: ContextVar[list[str]] = ContextVar("opened")  # by the reading of one project
_LARGEST = 16 << 20
_LONGEST_QUOTE = 300
_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_FENCE = re.compile(r"^```\w*", re.MULTILINE)
_INVISIBLE = {0xFEFF: None, 0x200B: None, 0x1A: None, 0xA0: " ", 0x202F: " "}


@lru_cache(64)
def quoted(text: str) -> str:
    """Fit to print: short, on one line, and without the password of an index."""
    return _LOGIN.sub("****", one_line(text[:4000]))[:_LONGEST_QUOTE]


class File(NamedTuple):
    path: str
    lines: list[str]

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def origin(self, line: int) -> Origin:
        return Origin(self.path, line, quoted(self.lines[min(line, len(self.lines)) - 1]))

    def spot(self, line: int, written: str, syntax: Syntax = Syntax.LINE, indent: int = 0) -> Spot:
        return Spot(self.origin(line), quoted(written), syntax, indent)

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{one_line(self.path)}, line {line}: {quoted(cause)}")

    @contextmanager
    def blaming(self, line: int) -> Iterator[None]:
        """Turns a parser's ValueError into an error that names this line."""
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            raise self.error(line, str(error)) from None

    def beside(self, name: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(self.path), name))


def open_file(path: str) -> File:
    try:
        data = _content(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{one_line(path)}: {getattr(error, 'strerror', None) or error}") from None
    OPENED.get([]).append(path)
    text = decode(b"".join(searchable([data], data[:SNIFF_SIZE])))
    # Text that was copied from a terminal or a web page.
    text = ESCAPE_SEQUENCE.sub("", text) if "\x1b" in text else text
    text = _FENCE.sub("", text) if "```" in text else text
    if not text.isascii() or "\x1a" in text:
        text = text.translate(_INVISIBLE)
    return File(path, re.sub(r"\r\r?\n|\r", "\n", text).split("\n"))


def _content(path: str) -> bytes:
    # Checked before opening, since opening a pipe waits for a writer.
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise ValueError("this is a folder, not a file" if stat.S_ISDIR(mode) else "this is a device or a pipe")
    with open(path, "rb") as file:
        data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise ValueError(f"over {_LARGEST >> 20} MB, too large for a list of packages")
    if is_binary(data[:SNIFF_SIZE]):
        raise ValueError("this is binary data, not text")
    return data
