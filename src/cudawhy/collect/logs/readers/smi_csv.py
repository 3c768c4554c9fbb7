"""The output of `nvidia-smi --query-gpu` and its kin, whose values mean nothing without their header."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cudawhy.collect.logs.passage import Passage
from cudawhy.collect.logs.readers.gpu_tools import message_for_unread
from cudawhy.collect.logs.readers.pci import address_in
from cudawhy.model.facts import Signal
from cudawhy.tables.nvml import Slowdown, recovery_message

COLUMN_TRIGGERS = (
    "ecc.errors.",
    "remapped_rows.",
    "retired_pages.",
    "reset_status.",
    "gpu_recovery_action",
    "clocks_event_reasons.",
    "clocks_throttle_reasons.",
    "fabric.state",
    "fabric.status",
    "fabric.health",
)
TRIGGERS = (*COLUMN_TRIGGERS, "[unknown error]")
_SENSORS = ("temperature.gpu", "utilization.gpu", "power.draw", "fan.speed", "pstate")
_YES = "Yes|1"
# A column, the values that are a fault in it, and the message that `nvidia-smi -q` gives for the same (`smi-captures`).
_FAULTS = (
    (r"ecc\.errors\.uncorrected\.volatile\..+", r"[1-9][\d.]*", "ecc-count"),
    (r"ecc\.errors\..+\.thresholdexceeded|remapped_rows\.failure", _YES, "remap-failed"),
    (r"(?:remapped_rows|retired_pages)\.pending", _YES, "ecc-state"),
    (r"reset_status\..+", _YES, "needs-reset"),
    (r"clocks_\w+_reasons\.\w+_slowdown", "Active", "thermal"),
    (r"fabric\.state", "In Progress", "fabric-in-progress"),
    (r"fabric\.status", r"(?!(?:NVML_)?(?i:success)|N/A|\[)\w.*", "fabric-failed"),
    (r"fabric\.health\.summary", "Unhealthy", "fabric-failed"),
    (r".+", r"\[?GPU requires reset\]?", "needs-reset"),
    (r".+", r"\[?GPU is lost\]?", "off-bus"),
)
_RECOVERY = r"(?:\w+ )?(?:Reset|Reboot)(?: Required)?|(?:Drain|Recover) [\w ]+"
_UNREAD = ("[Unknown Error]", "Unknown Error", "ERR!", "[ERR!]")
_ADDRESS_COLUMNS = ("pci.bus_id", "gpu_bus_id")
# What follows a logger's prefix in a row's first cell.
_LAST_VALUE = r"(?:\[[^\[]*\]|Not Active|In Progress|(?:Drain|Recover) [\w ]+|\S*)$"


class Header(NamedTuple):
    columns: list[str]

    @property
    def telling(self) -> list[int]:
        """The places of the columns that name the GPU or tell its health."""
        wanted = (*COLUMN_TRIGGERS, *_ADDRESS_COLUMNS, "index")
        return [
            place for place, name in enumerate(self.columns) if name.startswith(wanted) and ".corrected." not in name
        ]

    def row(self, line: str) -> dict[str, str] | None:
        """Counted from the right, since a logger's prefix may hold a comma."""
        cells = [cell.strip(' "') for cell in _cells(line)]
        if not 0 <= len(cells) - len(self.columns) <= 1:
            return None
        first, *rest = cells[-len(self.columns) :]
        value = re.search(_LAST_VALUE, first[-60:])
        row = dict(zip(self.columns, [value[0] if value else "", *rest], strict=True))
        return row if row.get("index", "0").isdecimal() and not row.get("name", "").isdecimal() else None


def _cells(line: str) -> list[str]:
    return re.split("[,;\t]", line.strip().rstrip(",;"))  # a spreadsheet may have saved it again


def header_in(line: str) -> Header | None:
    """With `noheader`, only the command names the columns."""
    line = line.replace("\\_", "_")
    if command := re.search(r"--query-(?:gpu|remapped-rows)[= ][\"']?([\w.,]+)", line):
        return Header(command[1].lower().split(","))
    names = [re.sub(r" \[[^\[]*\]$", "", cell.strip(' "')) for cell in _cells(line.lower())]
    last_prefixed = max((place for place, name in enumerate(names[:2]) if " " in name), default=0)
    names = [names[last_prefixed].rpartition(" ")[2], *names[last_prefixed + 1 :]]
    ours = any(name.startswith((*COLUMN_TRIGGERS, *_SENSORS)) for name in names)
    return Header(names) if ours and all(re.fullmatch(r"[\w.]+", name) for name in names) else None


def gpu_in(row: dict[str, str]) -> str | None:
    return address_in(" ".join(row.get(name, "") for name in _ADDRESS_COLUMNS)) or row.get("index")


def messages_for(row: dict[str, str]) -> list[str]:
    keys = [
        key
        for name, value in row.items()
        if value not in ("0", "No", "[N/A]", "Not Active")
        for column, fault, key in _FAULTS
        if re.fullmatch(fault, value) and re.fullmatch(column, name)
    ]
    action = row.get("gpu_recovery_action", "")
    reasons = row.get("clocks_event_reasons.active") or row.get("clocks_throttle_reasons.active", "")
    others = (
        recovery_message(action) if re.fullmatch(_RECOVERY, action) else None,
        "thermal" if re.fullmatch("0x[0-9A-Fa-f]{1,16}", reasons) and int(reasons, 16) & sum(Slowdown) else None,
        message_for_unread(name for name, value in row.items() if value in _UNREAD),
    )
    return list(dict.fromkeys([*keys, *filter(None, others)]))


class Queries:
    """Reads the passages of one log. A header holds for later passages too, as with `nvidia-smi --loop`."""

    def __init__(self) -> None:
        self._header: Header | None = None

    def read(self, passage: Passage) -> Iterator[Signal]:
        words = (*COLUMN_TRIGGERS, *_SENSORS, "[unknown error]")
        marked = {start for _, start in passage.lines_with(*words)}
        for line, start in passage.lines() if marked or self._header else ():
            if start in marked and (header := header_in(line.shown)):
                self._header = header
            elif self._header and (row := self._header.row(line.shown)) and _is_whole(row, line.text):
                yield from (Signal(passage.origin(start), key, gpu=gpu_in(row)) for key in messages_for(row))
            elif start in marked and re.search(r"(?:^|, ?)\[Unknown Error\](?:,|$)", line.text):
                yield Signal(passage.origin(start), "smi-err")
            elif self._header and not {"index", "name", "uuid", *_ADDRESS_COLUMNS} & set(self._header.columns):
                self._header = None  # nothing would tell its later rows from other lines


def _is_whole(row: dict[str, str], text: str) -> bool:
    """A line of the job's own, such as "step 5, 37", is no row."""
    name, value = next(iter(row.items()))
    if len(row) == 1:
        return not value[:1].islower()
    return name != "index" or not re.search(rf"[a-z] {value}$", text.partition(",")[0])
