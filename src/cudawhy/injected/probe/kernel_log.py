"""The driver's lines in the kernel log since this boot, from the first source that may be read."""

import os
import re
import time
from typing import Any, Callable, Dict, List, Optional, Tuple

from .children import run
from .files import on_host

_OURS = re.compile(r"NVRM|SXid|nvidia[-_ :]|nouveau")
_STAMPED = re.compile(r"(?:<\d+>)?\[ *(\d+\.\d+)\] (.*)")
_RECORD = re.compile(r"\d+,\d+,(\d+),[^;]*;(.*)")  # Documentation/ABI/testing/dev-kmsg
# gVisor makes up a log (`gvisor-syslog`), and journalctl says this to a user who may not read the kernel's.
_NO_KERNELS = ("Starting gVisor", "-- No entries", "No journal files")
_GRAVITY = re.compile(r"(?i)(?:Non-?)?fatal|RST: \w+|previous Xid \d+|to 0x\w+")
_JOURNAL = "journalctl -kq --no-pager -o short-monotonic"
_READ_ALL, _SIZE_BUFFER = 3, 10  # syslog(2)
_MAX_LINES = 400
_MAX_RECORDS = 1000000

Stamped = List[Tuple[Optional[float], str]]


def read(timeout: float) -> Dict[str, Any]:
    sources: List[Tuple[str, Callable[[], Stamped]]] = [
        ("dmesg", lambda: _printed(["dmesg"], timeout)),
        ("/dev/kmsg", _records),
        ("journalctl -k", lambda: _printed(_JOURNAL.split(), timeout)),
        ("kernel log", _by_system_call),
    ]
    for source, lines in sources:
        found = lines()
        if found and not found[0][1].startswith(_NO_KERNELS):
            now = time.monotonic()  # like the kernel's stamps, it stands still in suspend
            return {
                "source": source,
                "lines": [
                    {"age": None if stamp is None else max(now - stamp, 0.0), "text": text}
                    for stamp, text in _thinned([line for line in found if _OURS.search(line[1])])
                ],
            }
    return {}


def _printed(command: List[str], timeout: float) -> Stamped:
    try:
        result = run(command, timeout)
    except OSError:
        return []
    return _stamped(result.text.splitlines() if result.status == 0 else [])


def _by_system_call() -> Stamped:
    """For a container that has CAP_SYSLOG, and neither dmesg nor /dev/kmsg."""
    if on_host(""):  # the host's files were named, so they alone are read
        return []
    try:
        import ctypes

        klogctl = ctypes.CDLL(None).klogctl
    except (ImportError, OSError, AttributeError):
        return []
    buffer = ctypes.create_string_buffer(max(2 * klogctl(_SIZE_BUFFER, None, 0), 1))  # text is longer than records
    size = klogctl(_READ_ALL, buffer, len(buffer))
    text = buffer.raw[: max(size, 0)].decode("utf-8", "replace")
    return _stamped(text.splitlines())


def _stamped(rows: List[str]) -> Stamped:
    matches = ((_STAMPED.match(row), row) for row in rows)
    return [(float(m.group(1)), re.sub(r"^\S+ kernel: ", "", m.group(2))) if m else (None, row) for m, row in matches]


def _records() -> Stamped:
    try:
        descriptor = os.open(on_host("/dev/kmsg"), os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except OSError:
        return []
    data = []
    try:
        for _ in range(_MAX_RECORDS):
            try:
                data.append(os.read(descriptor, 8192))
            except BrokenPipeError:  # the record was overwritten, and the next read goes on
                continue
            except OSError:
                break
            if not data[-1]:
                break
    finally:
        os.close(descriptor)
    matches = map(_RECORD.match, b"".join(data).decode("utf-8", "replace").splitlines())
    return [(int(match.group(1)) / 1e6, match.group(2)) for match in matches if match]


def _thinned(lines: Stamped) -> Stamped:
    """Keeps the first and last of each kind, so that a flood of one Xid cannot push out the one that began it."""
    ends: Dict[str, List[int]] = {}
    for index, (_, text) in enumerate(lines):
        xid = re.search(r"S?Xid \([^)]*\): \d+", text)
        address = re.search(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}", text)
        if xid:
            kind = " ".join([xid.group(), *_GRAVITY.findall(text)])
        else:
            kind = re.sub(r"0x\w+|\d+", "", text) + (address.group() if address else "")
        ends.setdefault(kind, [index, index])[1] = index
    kept = {index for pair in ends.values() for index in pair}
    by_worth = sorted(kept, key=lambda index: ("Xid" in lines[index][1], index))
    return [(lines[index][0], lines[index][1][:500]) for index in sorted(by_worth[-_MAX_LINES:])]
