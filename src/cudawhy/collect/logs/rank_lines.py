"""In a long log of many ranks, picks each rank's share of the lines that all of them print.

The scan keeps only so many lines of one shape. A rank whose line it dropped would seem to have gone silent, and the
one exception that differs from a thousand others would be missed.
"""

import re
from collections.abc import Iterator, Mapping

from cudawhy.collect.logs.lines import DIGITS

# Each is the case-sensitive text of a message that shows a rank waiting, starting or leaving.
_ENDINGS = (
    b"Watchdog caught collective operation timeout",
    b"Timed out waiting ",
    b"ast enqueued",
    b" by peer",
    b"by remote peer",
    b"ncclRemoteError",
    b"failed (exitcode",
    b"closing signal",
    b"exitcode  :",
    b"srun: error",
    b"Error: ",
    b"Exception: ",
)
_PLACES = (b" - Init COMPLETE", b"Bootstrap", b"local_rank", b"LOCAL_RANK", b"world_size", b"WORLD_SIZE", b"hostname")
_OF_EACH_RANK = _ENDINGS + _PLACES
GATES = tuple(literal.lower() for literal in _OF_EACH_RANK)
_LINE_REACH = 600
_TABLE_REACH = 500  # an entry of torchrun's table begins this far above its exit code
_FRAMES_REACH = 6 << 10
_MAX_LOOKED_AT = 400_000
_MAX_KEPT = 24 << 20
_MAX_NEW_ERRORS = 200
_PATIENCE = 300  # with a word that turns out to stand on every line
_SPEAKER = re.compile(
    rb"^ *\d+: |\[(?:[Rr]ank|default) ?\d+\]|(?<![\w.-])[\w.-]+:\d+:|pid[=:] ?\d+|process \d+|\[\d+,\d+\]|\[pod/[^\]]+"
    rb"|tasks? [\d,-]+|^[\w.-]+: |(?i:rank)[=: ]+\d+"
)


class RankLines:
    def __init__(self) -> None:
        self.complete = True
        self._looked_at = self._kept = 0
        self._times_seen: dict[tuple[bytes, bytes], int] = {}
        self._errors: set[bytes] = set()
        self._in_vain = dict.fromkeys(_PLACES, 0)

    def spans(self, block: bytes, gates: Mapping[bytes, tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """`gates` are those that the search met in this block, each with the stretch in which it did."""
        for literal, gate in zip(_OF_EACH_RANK, GATES, strict=True):
            first, last = gates.get(gate, (0, 0))
            at = block.find(literal, first, last)
            while at >= 0 and self.complete and self._in_vain.get(literal, 0) < _PATIENCE:
                start = block.rfind(b"\n", max(at - _LINE_REACH, 0), at)
                end = block.find(b"\n", at, at + _LINE_REACH) + 1 or at + _LINE_REACH
                span: tuple[int, int] | None
                if start < 0 and at < _LINE_REACH:  # its label may be in the block before
                    span = at - _LINE_REACH, end
                else:
                    start = at - _LINE_REACH if start < 0 else start
                    span = self._span(literal, block[start + 1 : end], start, end, block[at : at + 80])
                if span:
                    self._kept += span[1] - span[0]
                    yield span
                if literal in self._in_vain:
                    self._in_vain[literal] = 0 if span else self._in_vain[literal] + 1
                self._looked_at += 1
                self.complete = self._looked_at < _MAX_LOOKED_AT and self._kept < _MAX_KEPT
                at = block.find(literal, end, last)

    def _span(self, literal: bytes, line: bytes, start: int, end: int, message: bytes) -> tuple[int, int] | None:
        shape = b""
        if literal.endswith((b"Error: ", b"Exception: ")):
            shape = line[: line.find(literal)].rpartition(b" ")[2] + message.partition(b"\n")[0]
            shape = shape.translate(None, DIGITS)
            if shape not in self._errors:
                if len(self._errors) >= _MAX_NEW_ERRORS:
                    return None
                self._errors.add(shape)
                return end - _FRAMES_REACH, end + _LINE_REACH  # its message may be wrapped
        key = (shape or literal, b"".join(_SPEAKER.findall(line, 0, 200)))
        self._times_seen[key] = seen = self._times_seen.get(key, 0) + 1
        # A rank prints these once for each attempt or communicator, and the later ones matter too.
        if seen > (8 if key[1] else 0):
            return None
        return (start - _TABLE_REACH if literal == b"exitcode  :" else start), end
