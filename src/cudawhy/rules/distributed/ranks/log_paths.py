"""What a log's path says of its rank, attempt, job and host."""

import posixpath
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

_RANK = re.compile(r"(?i)(?<![a-z])(?<!node[_-])(?P<local>local[_-]?)?(?:global[_-]?)?rank[_.=-]?(?P<number>\d{1,7})")
_ATTEMPT = re.compile(r"(?i)(?<![a-z])(?:attempt|restart|retry)[_-]?(\d{1,7})")
_TORCHRUN = re.compile(r"attempt_\d+/(\d{1,7})/(?:std(?:out|err)\.log|error\.json)")
_POD = re.compile(r"(?:^|/)[a-z0-9-]+_[a-z0-9.-]+_[0-9a-f-]{32,36}/[a-z0-9-]+/(\d{1,7})\.log")
_SLURM = re.compile(r"(?i)(?<![a-z])slurm[_-](\d+(?:_\d+)?)\.(?:out|err)")
_RAY_WORKER = re.compile(r"worker-[0-9a-f]{56}-[0-9a-f]+-(\d{1,9})\.(?:out|err)")
_STREAM = re.compile(
    r"(?i)(?:[._-](?:std)?(?:out|err|log|txt|json|gz|zst|xz|bz2))+$|(?:std(?:out|err)|error)(?=\.\w+$)"
    r"|(?<=/)std(?:out|err)$"
)
_NODE_TOOL = re.compile(
    r"(?i)(?<![a-z])(?:dmesg|kern(?:el)?|kmsg|journal(?:ctl)?|syslog|messages|dcgmi?|nvidia[_-](?:smi|bug[_-]report)"
    r"|lspci|fabric[_-]?manager|xids?)(?![a-z])"
)
_FILLER = re.compile(r"(?i)(?<![a-z0-9])(?:logs?|diag|health|results?|output|var|[Ttkq]|r[1-4])(?![a-z0-9])")
_LIKE_A_HOST = re.compile(
    r"(?i)(?<![a-z0-9])(?:(?:[a-z][a-z0-9]*-)?(?:node|host|dgx|hgx|compute|server|machine|nid|ip)[a-z]*[_-]?"
    r"(?:[a-z]?\d+[a-z]?-)*[a-z]?\d+|gpu-?\d\d+)(?![a-z0-9])"
)
_NO_HOST = re.compile(r"(?i)(?:nodes?|hosts?|\d[\d_T:-]*|old|new|prev(?:ious)?|before|after|all|full)?")
_WORD = re.compile(r"[A-Za-z0-9]+")
_MAX_WORDS = 10


class LogName(NamedTuple):
    path: str  # below the folder that all the logs share
    rank: int | None
    local_rank: int | None
    pid: int | None
    attempt: int | None
    job: str | None
    of_a_node: bool  # it is named after a tool that reports on a machine
    stem: str  # the same for both streams of one process, and for its attempts

    @property
    def of_one_rank(self) -> bool:
        return self.rank is not None or self.local_rank is not None


def names_of(sources: Iterable[str]) -> dict[str, LogName]:
    paths = {source: source.replace("\\", "/") for source in sources}
    first = min(paths.values(), default="")
    shared = first.rfind("/", 0, shared_length(first, max(paths.values(), default=""))) + 1
    return {source: _name(path, path[shared:], alone=len(paths) == 1) for source, path in paths.items()}


def shared_length(one: str, other: str) -> int:
    """Of their common beginning, in characters: `job1_a` is nearer to `job1_b` than to `job2_a`."""
    return len(posixpath.commonprefix([one, other]))


def _name(whole: str, path: str, alone: bool) -> LogName:
    ranks = {bool(found["local"]): int(found["number"]) for found in _RANK.finditer("" if alone else path)}
    torchrun, pod, slurm, ray = (pattern.search(whole) for pattern in (_TORCHRUN, _POD, _SLURM, _RAY_WORKER))
    attempts = [pod[1]] if pod else _ATTEMPT.findall(path)
    stem = _STREAM.sub("", _STREAM.sub("", path.rpartition("/")[0] if pod else _ATTEMPT.sub("", path)))
    return LogName(
        path,
        ranks.get(False),
        int(torchrun[1]) if torchrun else ranks.get(True),
        int(ray[1]) if ray else None,
        int(attempts[-1]) if attempts else None,
        slurm[1] if slurm else None,
        bool(_NODE_TOOL.search(path)),
        stem,
    )


def known_host_in(text: str, known: Container[str]) -> str | None:
    """The longest of these lower-case names that stands in the text as whole words; of equals, the last."""
    text = text.lower()
    words = [word.span() for word in _WORD.finditer(text)]
    runs = (text[start:end] for at, (start, _) in enumerate(words) for _, end in words[at : at + _MAX_WORDS])
    return max(reversed([name for name in runs if name in known]), key=len, default=None)


def likely_host_in(name: LogName, of_a_node: bool) -> str | None:
    """For a path that names no known host. A machine's own log is named after the machine, or filed under it."""
    path = _RANK.sub("/", name.stem)
    if found := _LIKE_A_HOST.findall(path):
        return str(found[-1])
    for part in reversed(path.split("/") if of_a_node else []):
        rest = _FILLER.sub("", _NODE_TOOL.sub("", part)).strip("._- ")
        if not _NO_HOST.fullmatch(rest) and re.fullmatch(r"[\w.-]*\d[\w.-]*", rest):
            return rest
    return None


def family_of(name: LogName, host: str | None) -> str:
    """The same for the logs that one job wrote for its ranks or its hosts."""
    stem = _RANK.sub("rank", name.stem.lower())
    stem = re.sub(r"/\d+/$", "/", stem) if name.local_rank is not None else stem
    return stem.replace(host, "") if host else stem
