"""Which rank runs where, as NCCL, the launchers and the frameworks print it."""

import re
from collections.abc import Iterator

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.process_facts import Alias, Heading, Placement

# Every rank prints these once, and the line alone says it all.
TRIGGERS = (
    " - init start",
    "global_rank_mapping=",
    "dist_world_size=",
    "spawned with command",
    "initializing distributed: global_rank",
    "#  rank ",
    "#   rank ",
)
_N = r"\d{1,7}"
_HOST = r"[A-Za-z0-9][\w.-]{0,252}"
_NCCL_INIT = rf" rank ({_N}) nranks ({_N}) cudaDev {_N} (?:nvmlDev {_N} )?busId ([0-9a-f]{{1,13}})\b( parent)?"
_NCCL_ADDRESS = r"Bootstrap ?: Using (?:\[\d+\])?[\w.-]+:(\d+\.\d+\.\d+\.\d+)<"
_NCCL_TESTS = rf"# Rank ({_N}) (?:Group \d+ )?Pid ({_N}) on ({_HOST}) device \d+ \[(?:0x\w\w|(\w{{4}}:\w\w:\w\w))\]"
_RAY_WORKER = rf"(?:node_id=(\w{{56}}), )?ip=([\d.]+), pid=({_N})\) world_rank=({_N}), local_rank=({_N})"
_LIGHTNING = rf"Initializing distributed: GLOBAL_RANK: ({_N}), MEMBER: \d+/({_N})"
# The names of the launchers' environment variables, which programs print in many ways.
_VARIABLE = (
    r"(?i)(?<![\w.-])(?:(?P<rank>(?:global[_ ]|world_)?rank|SLURM_PROCID)|(?P<local_rank>local[_ ]rank|SLURM_LOCALID)"
    r"|(?P<world>world[_ ]size|SLURM_NTASKS)|(?P<host>host(?:name)?|node(?:_?name)?|SLURMD_NODENAME)|(?P<pid>pid))"
    rf"(?: ?[=:] ?| )(?P<value>{_HOST})(?:/(?P<of>{_N}))?"
)
_HEADINGS = (
    ("terminated with the following", rf"-- Process (?P<local_rank>{_N}) terminated with the following error"),
    ("[rank ", rf"(?m)^\[Rank (?P<rank>{_N})[\d,]*(?: Error Snippet)?\]:?$"),
    ("ray::", rf"ray::[\w.<>]+\(\) \(pid=(?P<pid>{_N}), ip=(?P<host>[\d.]+)"),
)


def read(passage: Passage) -> Iterator[Placement | Alias | Heading]:
    for match in passage.find(" nranks ", _NCCL_INIT):
        origin = passage.origin(match.start())
        rank, world = (None, None) if match[4] else (int(match[1]), int(match[2]))
        yield Placement(origin, rank, None, origin.host, origin.pid, _address(int(match[3], 16)), world, in_group=True)
    for match in passage.find("bootstrap", _NCCL_ADDRESS):
        if (origin := passage.origin(match.start())).host:
            yield Alias(origin, match[1], origin.host)
    for match in passage.find("# rank ", _NCCL_TESTS):
        yield Placement(passage.origin(match.start()), int(match[1]), None, match[3], int(match[2]), match[4])
    for match in passage.find("world_rank=", _RAY_WORKER):
        origin = passage.origin(match.start())
        yield Placement(origin, int(match[4]), int(match[5]), match[2], int(match[3]))
        yield from [Alias(origin, match[1], match[2])] if match[1] else []
    for match in passage.find("global_rank:", _LIGHTNING):
        yield Placement(passage.origin(match.start()), int(match[1]), world=int(match[2]))
    yield from _deepspeed(passage)
    yield from _variables(passage)
    for gate, pattern in _HEADINGS:
        for match in passage.find(gate, pattern):
            numbers = {name: int(value) for name, value in match.groupdict().items() if name != "host"}
            yield Heading(passage.origin(match.start()), host=match.groupdict().get("host"), **numbers)


def _address(bus_id: int) -> str:
    """NCCL joins the hexadecimal digits of domain, bus, device and function."""
    return f"{bus_id >> 20 & 0xFFFF:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}"


def _deepspeed(passage: Passage) -> Iterator[Placement]:
    # Every node prints the same map.
    maps = {match[1]: match for match in passage.find("global_rank_mapping=", r"global_rank_mapping=[^{\n]*(\{.*)")}
    for listed, match in maps.items():
        origin = passage.origin(match.start())
        for host, ranks in re.findall(rf"'({_HOST})': \[([\d, ]*)\]", listed):
            for local, rank in enumerate(re.findall(_N, ranks)):
                yield Placement(origin, int(rank), local, host)
    for match in passage.find("dist_world_size=", rf"dist_world_size=({_N})"):
        yield Placement(passage.origin(match.start()), world=int(match[1]))
    spawned = rf"process ({_N}) spawned with command: .*?'--local_rank=({_N})'"
    for match in passage.find("spawned with command", spawned):
        origin = passage.origin(match.start())
        yield Placement(origin, None, int(match[2]), origin.host, int(match[1]))


def _variables(passage: Passage) -> Iterator[Placement]:
    """A line that gives a rank together with its host, its local rank or the size of the job."""
    for line, start in passage.lines_with("host", "node", "local", "world"):
        if len(line.text) > 300 or "rank" not in (line.shown.lower()) or line.text.startswith(("rank :", "File ")):
            continue
        values = {} if _IS_REPORT.search(line.text) else _values_in(line.text)
        numbers = {name: int(value) for name, value in values.items() if name != "host"}
        rank = numbers.get("rank", line.rank if line.stated else None)
        if rank is not None and values.keys() - {"rank", "pid"}:
            local, pid, world = (numbers.get(name) for name in ("local_rank", "pid", "world"))
            yield Placement(passage.origin(start), rank, local, values.get("host"), pid, None, world)


def _values_in(line: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for match in re.finditer(_VARIABLE, line):
        name = next(name for name in ("rank", "local_rank", "world", "host", "pid") if match[name])
        value = match["value"].rstrip(".")
        if (name == "host") != (value.isdecimal() and len(value) < 8) and (name != "host" or _is_host(match)):
            values.setdefault(name, value)
            values |= {"world": match["of"]} if name == "rank" and match["of"] else {}
    return values


# These speak of another process, or number the ranks of a group or a node.
_IS_REPORT = re.compile(r"(?i)error|fail|nccl|exited|world_rank=\d+, local|process rank|node[ _]rank \d|namespace\(")


def _is_host(match: re.Match[str]) -> bool:
    """After a mere space, the next word may be any word."""
    return bool(re.search(r"[=:] ?\S+$", match[0])) or any(mark.isdigit() for mark in match["value"])
