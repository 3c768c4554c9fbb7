"""What the scan of a long log must also keep of the tools that report on hardware.

Their lines differ in nothing but digits, and the digits are the message: a count, a GPU, a host. Many mean nothing
without a heading far above them.
"""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from itertools import pairwise
from operator import itemgetter

from cudawhy.collect.logs.encoding import decode
from cudawhy.collect.logs.lines import DIGITS, clean_lines
from cudawhy.collect.logs.readers import node_status
from cudawhy.collect.logs.readers.smi_csv import COLUMN_TRIGGERS, Header, gpu_in, header_in, messages_for

Span = tuple[Hashable, int, int]  # the first with each key is kept

_REPORT_REACH = 32 << 10  # from a value up to its heading
_MOST_OF_A_KIND = 2048
_MOST_ROWS_REMEMBERED = 50_000
_QUERY_ENDED = 8  # blocks without a row
_MOST_FALSE_ROWS = 500  # lines of one block that look like rows, and are not
_VALUE = re.compile(rb"[ \"]*(?:\d+|0x\w+|[0-9A-F:]{10,}\.\d|\[[\w /]*\]|[A-Z][\w /]*)(?:\\n)?\"?\r?$")
# For the codes that come in floods, the first line of each GPU is enough. The grave ones count on each host.
_GRAVE_XID = re.compile(rb"Xid \(([^)\n]{0,50})\): (?!(?:13|31|43|45),)(\d+)(?![^\n]{0,90}Nonfatal)([^\n]{0,200})")
_GRAVITY = re.compile(rb"Fatal|RST: Yes|to 0x\w+")
_ANY_XID = (re.compile(rb"Xid \([^)\n]{0,40}\): \d+"), re.compile(rb"caused by previous Xid \d+"))
_TABLE_ROW = re.compile(rb":([0-9A-F]{2}:[0-9A-F]{2}\.\d) +\S+ \| +(\S)")
_GPU_HEADING = re.compile(rb"(?:GPU |gpu id=\\?\")[0-9A-F]{4,8}:[0-9A-F:]{5}")
_REPORT_VALUES = (
    re.compile(rb"ncorrectable[\w -]{0,40}[:>] ?([1-9]\d*)"),
    re.compile(rb"otal *[:>] ?([1-9]\d*)(?![\d ])"),
    re.compile(rb"[:>] ?(Yes|Active|ERR!|Unknown Error|GPU [ir]|Re[bcs]\w+|Drain \w|In Progress|Completed|Unhealthy)"),
)
_GPU_RESOURCE = re.compile(rb"(nvidia\.com/[\w.-]+)\\?\"?: *\\?[\"']?(\d+)")
_ONE_LIST = 3000  # from a node's capacity to what it offers


class HardwareLines:
    def __init__(self) -> None:
        self._before, self._met_before = b"", set[str]()
        self._keys: dict[object, set[Hashable]] = {}
        self._query: tuple[Header, list[int]] | None = None
        self._rows: set[Hashable] = set()
        self._false_rows = self._blocks_without_rows = 0

    def spans(self, block: bytes, met: set[str]) -> Iterator[tuple[int, int]]:
        """`met` are the triggers in this block."""
        near = met | self._met_before  # a report may begin in the block before
        finders = [finder for finder, triggers in _FINDERS if not near.isdisjoint(triggers)]
        finders += [self._query_rows] if self._query or not met.isdisjoint(COLUMN_TRIGGERS) else []
        data, shift = self._before + block if finders else b"", len(self._before)
        for finder in finders:
            keys = self._keys.setdefault(finder.__name__, set())
            for key, start, end in finder(data):
                if key not in keys and len(keys) < _MOST_OF_A_KIND:
                    keys.add(key)
                    yield max(data.rfind(b"\n", max(start - 300, 0), start + 1), start - 300) - shift, end - shift
        self._before, self._met_before = block[-_REPORT_REACH:], met

    def _query_rows(self, data: bytes) -> Iterator[Span]:
        """Each header, and the first row in which a GPU shows each fault."""
        end, latest, self._false_rows = -1, (0, 0), 0
        self._blocks_without_rows += 1
        marks = "|".join(map(re.escape, COLUMN_TRIGGERS)).encode()
        headers = {data.rfind(b"\n", 0, mark.start()) + 1 for mark in re.finditer(marks, data)}
        for raw in data.split(b"\n"):
            start, end = end + 1, end + 1 + len(raw)
            if not start and self._before:  # the end of a line that the block before had whole
                continue
            if start in headers and (header := header_in(_shown(raw))) and header.telling:
                if not self._query or header != self._query[0]:
                    self._rows.clear()
                self._query, latest = (header, _places(header, raw)), (start, end)
                yield tuple(header.columns), start, end
            elif self._query:
                for fault in self._faults_in(raw, *self._query):
                    yield ("header of", fault), *latest  # as queries may take turns
                    yield fault, start, end
        self._query = self._query if self._blocks_without_rows < _QUERY_ENDED else None
        if len(self._rows) > _MOST_ROWS_REMEMBERED:
            self._rows.clear()

    def _faults_in(self, raw: bytes, header: Header, places: list[int]) -> list[tuple[str | None, str]]:
        """A row is parsed only if its cells are new."""
        if len(cells := raw.split(b",")) < -places[0]:
            return []
        if (told := itemgetter(*places)(cells)) in self._rows:
            self._blocks_without_rows = 0
        elif self._false_rows < _MOST_FALSE_ROWS and _are_values([cells[place] for place in places], header):
            if row := header.row(_shown(raw)):
                self._rows.add(told)
                self._blocks_without_rows = 0
                return [(gpu_in(row), key) for key in messages_for(row)]
            self._false_rows += 1
        return []


def _are_values(cells: list[bytes], header: Header) -> bool:
    """A job's own "loss 0.25" is none. Only a row's first cell may follow a logger's prefix."""
    if not all(map(_VALUE.match, cells[1:])):
        return False
    return bool(_VALUE.match(cells[0]) or (header.telling[0] == 0 and _VALUE.search(cells[0][-60:])))


def _shown(raw: bytes) -> str:
    return next((line.shown for line in clean_lines(decode(raw[:20_000]), 1)), "")


def _places(header: Header, raw: bytes) -> list[int]:
    """Of the telling cells, from the end of a raw line. JSON's wrapping adds cells there."""
    last = header.columns[-1].encode()
    after = 0 if b"--query" in raw else raw.lower().rpartition(last)[2].count(b",")
    return [place - len(header.columns) - after for place in header.telling]


def _grave_xids(data: bytes) -> Iterator[Span]:
    for xid in _GRAVE_XID.finditer(data):
        prefix = data[max(xid.start() - 120, 0) : xid.start()].rpartition(b"\n")[2]
        # A journal has the host before "kernel:", and pdsh has it first.
        lead = prefix.partition(b" kernel:")[0] if b" kernel:" in prefix else prefix[: prefix.find(b": ")]
        host = [word for word in lead.split()[-1:] if word[:1].isalpha()]
        yield (*host, xid[1], xid[2], *_GRAVITY.findall(xid[3])), xid.start(), xid.end() + 1


def _first_xids(data: bytes) -> Iterator[Span]:
    for text in dict.fromkeys(text for pattern in _ANY_XID for text in pattern.findall(data)):
        if found := re.search(re.escape(text) + rb"\b.{0,300}", data):
            yield text, found.start(), found.end() + 1


def _table_rows(data: bytes) -> Iterator[Span]:
    for row in _TABLE_ROW.finditer(data):
        yield (row[1], row[2], data.count(b"ERR!", row.start(), row.end() + 200)), row.start(), row.end() + 700


def _report_values(data: bytes) -> Iterator[Span]:
    """Those in `nvidia-smi -q` that may be a fault, from their GPU's heading on."""
    headings = list(_GPU_HEADING.finditer(data))
    starts = [heading.start() for heading in headings]
    for value in (value for pattern in _REPORT_VALUES for value in pattern.finditer(data)):
        index = bisect_right(starts, value.start()) - 1
        if index >= 0 and value.start() - starts[index] < _REPORT_REACH:
            label = data[max(value.start() - 60, 0) : value.start(1)].translate(None, DIGITS)
            # A count that keeps rising gives few keys, and a state is told by what follows it too.
            size = (value[1][:1], len(value[1])) if value[1].isdigit() else value[1]
            status = b"uccess" in data[value.end() : value.end() + 200] if value[1] == b"Completed" else None
            yield (headings[index][0], label, size, status), starts[index], value.end() + 300


def _nodes(data: bytes) -> Iterator[Span]:
    """Those whose two counts of a resource differ, from far enough back to have the node's name."""
    counts = sorted(_GPU_RESOURCE.finditer(data), key=lambda count: count[1])
    for one, other in pairwise(counts):
        if one[1] == other[1] and one[2] != other[2] and other.start() - one.start() < _ONE_LIST:
            start = max(one.start() - _REPORT_REACH + _ONE_LIST, 0)
            yield hash(data[start : other.end()]), start, other.end() + 100


_FINDERS = (
    (_grave_xids, ("xid (",)),
    (_first_xids, ("xid (",)),
    (_table_rows, ("nvidia-smi ",)),
    (_report_values, ("uncorrectable", "nvsmi log")),
    (_nodes, node_status.TRIGGERS),
)
