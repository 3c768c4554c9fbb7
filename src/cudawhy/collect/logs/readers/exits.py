"""How processes left, as their launchers tell it, and how far each rank had come."""

import re
from collections.abc import Iterator

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.errors import InputError
from cudawhy.model.hostlist import expanded
from cudawhy.model.process_facts import Absence, Elision, Exit, Reporter, Work

TRIGGERS = (
    "noticed that process rank",
    "terminated with signal",
    "terminated with code",
    "join collective",
    "are the lagging ranks",
    "x across cluster]",
)
_N = r"\d{1,7}"
# By the names that strsignal gives on Linux.
_SIGNALS = {
    "Hangup": 1,
    "Interrupt": 2,
    "Illegal instruction": 4,
    "Aborted": 6,
    "Bus error": 7,
    "Floating point exception": 8,
    "Killed": 9,
    "Out Of Memory": 9,
    "Segmentation fault": 11,
    "Terminated": 15,
}
_SIGNAL_NAMES = {"ILL": 4, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "SEGV": 11, "TERM": 15}
_TABLE_ENTRY = (
    rf"host ?: (?P<host>[\w.-]+)\srank ?: (?P<rank>{_N}) \(local_rank: (?P<local_rank>{_N})\)\s"
    rf"(?P<at>exitcode) ?: (?P<code>-?{_N}) \(pid: (?P<pid>{_N})\)"
)
# The words that a passage must hold, who tells, and the pattern.
_EXITS = (
    (
        "failed (exitcode",
        Reporter.FIRST_FAILURE,
        rf"failed \(exitcode: (?P<code>-?{_N})\) local_rank: (?P<local_rank>{_N}) \(pid: (?P<pid>{_N})\)",
    ),
    ("closing signal", Reporter.TEARDOWN, rf"Sending process (?P<pid>{_N}) closing signal"),
    (
        "noticed that process",
        Reporter.OTHER,
        rf"noticed that process rank (?P<rank>{_N}) with PID \d+ on\snode (?P<host>[\w.-]+) exited on\ssignal "
        rf"(?P<signal>{_N})",
    ),
    (
        "terminated with signal",
        Reporter.OTHER,
        rf"process (?P<local_rank>{_N}) terminated with signal SIG(?P<name>\w+)",
    ),
    (
        "terminated with code",
        Reporter.OTHER,
        rf"Child process with PID (?P<pid>{_N}) terminated with code (?P<code>-?{_N})",
    ),
    # The command that DeepSpeed prints here is that of its last child, whichever failed.
    ("exits with return code", Reporter.OTHER, rf"exits with return code = (?P<code>-?{_N})"),
)
_SRUN = (
    r"error: (?P<hosts>[\w.,\[\]-]+): tasks? (?P<tasks>[\d,-]+): "
    rf"(?:Exited with exit code (?P<code>{_N})|(?P<how>{'|'.join(_SIGNALS)}))"
)
_RAY_ACTOR = (
    rf"actor died unexpectedly before finishing this task\.\s(?:.*\n){{0,3}}pid: (?P<pid>{_N})\n(?:.*\n){{0,2}}"
    r"ip: (?P<host>[\d.]+)\n(?P<how>.*)"
)
_WORK = (
    r"(?:\[PG (?:ID \d+ PG GUID )?(?P<group>\w+)[^\]\n]{0,100}\][^\n]{0,300}?[Ll]|L|l)ast enqueued (?:NCCL )?work: "
    r"(?P<enqueued>-?\d{1,12}), last completed (?:NCCL )?work: (?P<completed>-?\d{1,12})"
)
_ABSENCES = (
    ("monitoredbarrier in", r"Ranks? (\d[\d, ]*) failed to pass monitoredBarrier"),
    ("join collective", r"\[([\d, ]+)\] finished collective #\d+, but didn't join collective"),
    ("lagging ranks", r"ranks \[([\d, ]+)\] are the lagging ranks"),
)


def read(passage: Passage) -> Iterator[Exit | Work | Absence | Elision]:
    for gate, reporter, pattern in _EXITS:
        for match in passage.find(gate, pattern):
            yield _exit(passage, match.start(), reporter, match.groupdict())
    for match in passage.find("died unexpectedly", _RAY_ACTOR):
        if "SYSTEM_ERROR" in match["how"]:
            yield Exit(passage.origin(match.start()), Reporter.OTHER, 1, host=match["host"], pid=int(match["pid"]))
    for match in passage.find("(local_rank: ", _TABLE_ENTRY):
        root = "Root Cause" in passage.text[max(match.start() - 90, 0) : match.start()]
        yield _exit(passage, match.start("at"), Reporter.ROOT_CAUSE if root else Reporter.TABLE, match.groupdict())
    yield from _srun(passage)
    for match in passage.find("last enqueued", _WORK):
        origin = passage.origin(match.start("enqueued"))
        yield Work(origin, match["group"] or "", int(match["enqueued"]), int(match["completed"]))
    for gate, pattern in _ABSENCES:
        for match in passage.find(gate, pattern):
            yield Absence(passage.origin(match.start()), tuple(map(int, re.findall(_N, match[1]))))
    for match in passage.find("across cluster]", r"\[repeated \d+x across cluster\]"):
        yield Elision(passage.origin(match.start()))
        break


def _exit(passage: Passage, offset: int, reporter: Reporter, told: dict[str, str]) -> Exit:
    signal = told.get("signal") or _SIGNAL_NAMES.get(told.get("name", "TERM"), 15)
    rank, local_rank, pid = (int(told[name]) if name in told else None for name in ("rank", "local_rank", "pid"))
    code = int(told["code"]) if "code" in told else -int(signal)
    return Exit(passage.origin(offset), reporter, code, rank, local_rank, told.get("host"), pid)


def _srun(passage: Passage) -> Iterator[Exit]:
    for match in passage.find(": task", _SRUN):
        try:
            hosts, tasks = expanded(match["hosts"]), tuple(map(int, expanded(f"[{match['tasks']}]")))
        except InputError:
            continue
        origin, code = passage.origin(match.start()), int(match["code"] or -_SIGNALS[match["how"]])
        if len(hosts) == len(tasks) > 1:
            pairs = zip(hosts, tasks, strict=True)
            yield from (Exit(origin, Reporter.SRUN, code, host=host, tasks=(task,)) for host, task in pairs)
        else:
            yield Exit(origin, Reporter.SRUN, code, host=hosts[0] if len(hosts) == 1 else None, tasks=tasks)
