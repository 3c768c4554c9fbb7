"""One file of the project, and the edits to it. Every byte outside an edit is kept."""

import codecs
import re
from bisect import bisect_left, bisect_right
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from cudawhy.porting.manual_tasks import Task

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DECLARED_CODING = re.compile(rb"(?:.*\n)?[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    what: str  # empty for a part of a change that another edit describes


class Leftover(NamedTuple):
    task: Task
    offset: int
    remark: str | None


def _decoded(data: bytes) -> tuple[bytes, str, str]:
    """The byte-order mark, a codec that gives the same bytes back, and the text."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    body, declared = data[len(mark) :], _DECLARED_CODING.match(data[:400])
    for codec in (_MARKS.get(mark, "utf-8"), *([declared[1].decode()] if declared else [])):
        try:
            if (text := body.decode(codec)).encode(codec) == body:
                return mark, codec, text
        except (ValueError, LookupError):
            continue
    return mark, "latin-1", body.decode("latin-1")


class Source:
    """Offsets are into `text`, whose lines all end in a plain newline."""

    def __init__(self, path: PurePosixPath, data: bytes) -> None:
        self.path, self.data = path, data
        self._mark, self._codec, self._raw = _decoded(data)
        self.text = self._raw.replace("\r\n", "\n") if "\n" in self._raw else self._raw.replace("\r", "\n")
        self.leftovers: list[Leftover] = []
        self._edits: list[Edit] = []

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def line_number(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def line(self, offset: int) -> str:
        return self.text[self.line_start(offset) : self.line_end(offset)]

    def replace(self, start: int, end: int, text: str, what: str = "") -> None:
        if self.text[start:end] != text:
            self._edits.append(Edit(start, end, text, what))

    def insert(self, offset: int, text: str, what: str = "") -> None:
        self.replace(offset, offset, text, what)

    def remove(self, start: int, end: int, what: str = "") -> None:
        """With its line, if nothing else is on it."""
        first, last = self.line_start(start), self.line_end(end)
        if not (self.text[first:start] + self.text[end:last]).strip():
            start, end = first, min(last + 1, len(self.text))
        self.replace(start, end, "", what)

    def is_edited(self, offset: int) -> bool:
        return any(edit.start <= offset < edit.end for edit in self._edits)

    def leave(self, task: Task, offset: int, remark: str | None = None) -> None:
        self.leftovers.append(Leftover(task, offset, remark))

    def withdraw(self) -> None:
        self._edits.clear()

    @property
    def edits(self) -> list[Edit]:
        """In order. One that lies within another is dropped, since its text is gone."""
        kept: list[Edit] = []
        for edit in sorted(dict.fromkeys(self._edits), key=lambda one: (one.start, one.end > one.start, -one.end)):
            if not kept or edit.start >= kept[-1].end:
                kept.append(edit)
            elif edit.end > kept[-1].end:  # two removals that share a space
                kept.append(edit._replace(start=kept[-1].end))
        return kept

    def edited_text(self) -> str:
        return self._spliced(self.text, [], "\n")

    def edited_data(self) -> bytes:
        pairs = [found.start() - number for number, found in enumerate(re.finditer("\r\n", self._raw))]
        newlines = self._raw.count("\n")
        newline = "\r\n" if 2 * len(pairs) > newlines else "\r" if not newlines and "\r" in self._raw else "\n"
        return self._mark + self._spliced(self._raw, pairs, newline).encode(self._codec, "replace")

    def _spliced(self, whole: str, pairs: list[int], newline: str) -> str:
        """`pairs` are the newlines of `text` that are two characters in `whole`."""
        parts, done = [], 0
        for edit in self.edits:
            parts += [whole[done : edit.start + bisect_left(pairs, edit.start)], edit.text.replace("\n", newline)]
            done = edit.end + bisect_left(pairs, edit.end)
        return "".join([*parts, whole[done:]])
