"""Maps ranks to hosts and GPUs, and a line to the rank that printed it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from cudawhy.model.facts import Origin
from cudawhy.model.process_facts import Exit, Heading, LastLine, Placement, Reporter
from cudawhy.rules.distributed.ranks.hosts import Hosts
from cudawhy.rules.distributed.ranks.log_index import Log

_TORCHRUN = (Reporter.FIRST_FAILURE, Reporter.TABLE, Reporter.ROOT_CAUSE, Reporter.TEARDOWN)
_MAX_WORLD = 1 << 18


@dataclass(slots=True)
class RankPlace:
    host: str | None = None
    gpu: str | None = None
    pid: int | None = None
    local_rank: int | None = None
    said_by: Origin | None = None  # the line that ties it to its host or GPU


class Who(NamedTuple):
    """A process. Where its rank is unknown, `label` tells it from the others as far as the logs do."""

    rank: int | None
    host: str | None
    label: tuple[object, ...] = ()


class RankMap:
    def __init__(self, logs: Sequence[Log], hosts: Hosts) -> None:
        self.seats: dict[int, RankPlace] = {}
        self.world: int | None = None
        self._hosts = hosts
        self._logs = {log.number: log for log in logs}
        self._by_pid: dict[int, set[int]] = {}
        self._by_local: dict[tuple[object, int], int] = {}
        self._task_hosts: dict[int, str] = {}
        exits = [one for log in logs for one in log.all(Exit)]
        last_lines = [one.origin for log in logs for one in log.all(LastLine)]
        self.tasks_are_ranks = _tasks_are_ranks(exits, last_lines)
        self._own_rank = self._ranks_of_logs(logs)
        for one in exits:
            self._take_exit(one)
        self._take_placements([one for log in logs for one in log.all(Placement)])
        for origin in last_lines:
            if (rank := self.who(origin).rank) is not None:
                self._seat(rank, origin, self._host_of_line(origin), origin.pid, origin.local_rank)
        for log in logs:
            if (rank := self._rank_of_log(log)) is not None:
                self._seat(rank, None, log.host, log.name.pid, log.name.local_rank)
        self._fill_nodes()
        for log in logs:
            if (rank := self._rank_of_log(log)) is not None:
                self._own_rank[log.number] = rank
                self._seat(rank, None, log.host)

    def _ranks_of_logs(self, logs: Sequence[Log]) -> dict[int, int]:
        """One stream may name the rank for both."""
        named: dict[str, set[int]] = {}
        for log in logs:
            named.setdefault(log.name.stem, set()).update(log.stated_ranks)
        lone = sum(len(ranks) == 1 for ranks in named.values())
        own = {}
        for log in logs:
            ranks, name = named[log.name.stem], log.name
            one_process = name.of_one_rank or name.pid is not None
            if len(ranks) == 1 and (one_process or (lone > 1 and not log.all(Exit))):
                own[log.number] = min(ranks)
            elif not ranks and name.rank is not None:
                own[log.number] = name.rank
        return own

    def _rank_of_log(self, log: Log) -> int | None:
        if log.number in self._own_rank:
            return self._own_rank[log.number]
        return self._find(log, None, log.host, log.name.pid, log.name.local_rank)

    def _host_of_line(self, origin: Origin) -> str | None:
        log = self._logs.get(origin.log)
        by_task = self._task_hosts.get(origin.task) if origin.task is not None else None
        return self._hosts.name_of(origin.host) or by_task or (log.host if log else None)

    def _take_exit(self, one: Exit) -> None:
        host = self._hosts.name_of(one.host) or self._host_of_line(one.origin)
        if one.reporter is Reporter.SRUN and one.host and host:
            self._task_hosts |= dict.fromkeys(one.tasks, host)
            for task in one.tasks if self.tasks_are_ranks else ():
                self._seat(task, one.origin, host)
        elif one.rank is not None:
            self._seat(one.rank, one.origin, host, one.pid, one.local_rank)
            self._task_hosts |= {one.origin.task: host} if host and one.origin.task is not None else {}
            for local in range((one.local_rank or 0) + 1 if one.local_rank is not None else 0):
                self._seat(one.rank - (one.local_rank or 0) + local, one.origin, host, None, local)

    def _take_placements(self, placements: list[Placement]) -> None:
        stated = max((rank for log in self._logs.values() for rank in log.stated_ranks), default=0)
        self.world = world if stated < (world := _world_in(placements)) <= _MAX_WORLD else None
        for one in sorted(placements, key=lambda one: one.in_group and one.world != self.world):
            host = self._hosts.name_of(one.host) or self._host_of_line(one.origin)
            rank = one.rank
            if one.in_group:  # the line's own label, or its file, is surer than a communicator's numbering
                own = self.who(one.origin).rank
                rank = own if own is not None else rank if one.world == self.world else None
            elif rank is None and one.local_rank is not None:
                rank = self._find(self._logs.get(one.origin.log), one.origin.task, host, None, one.local_rank)
            if rank is not None:
                self._seat(rank, one.origin, host, one.pid, one.local_rank, one.gpu)

    def _seat(
        self,
        rank: int,
        said_by: Origin | None,
        host: str | None,
        pid: int | None = None,
        local_rank: int | None = None,
        gpu: str | None = None,
    ) -> None:
        if rank < 0:
            return
        seat = self.seats.setdefault(rank, RankPlace())
        if (host and not seat.host) or (gpu and not seat.gpu):
            seat.said_by = said_by or seat.said_by
        seat.host, seat.gpu, seat.pid = seat.host or host, seat.gpu or gpu, seat.pid or pid
        seat.local_rank = local_rank if seat.local_rank is None else seat.local_rank
        if pid:
            self._by_pid.setdefault(pid, set()).add(rank)
        if seat.local_rank is not None:
            log = self._logs.get(said_by.log) if said_by else None
            for node in self._nodes(log, said_by.task if said_by else None, seat.host):
                self._by_local.setdefault((node, seat.local_rank), rank)

    def _nodes(self, log: Log | None, task: int | None, host: str | None) -> list[object]:
        """The ways of naming the node on which a local rank counts."""
        nodes: list[object] = [host] if host else []
        nodes += [("task", task)] if task is not None else []
        if log and log.name.local_rank is not None:
            nodes.append(("folder", log.name.stem.rstrip("/").rpartition("/")[0]))
        return nodes

    def _find(
        self, log: Log | None, task: int | None, host: str | None, pid: int | None, local_rank: int | None
    ) -> int | None:
        with_pid = self._by_pid.get(pid or 0, ())
        ranks = [rank for rank in with_pid if host is None or self.seats[rank].host in (None, host)]
        if len(ranks) == 1:
            return ranks[0]
        if local_rank is None:
            return None
        for node in self._nodes(log, task, host):
            if (node, local_rank) in self._by_local:
                return self._by_local[node, local_rank]
        bases = {rank - seat.local_rank for rank, seat in self.seats.items() if seat.local_rank is not None}
        return local_rank if bases == {0} and not host and task is None else None

    def _fill_nodes(self) -> None:
        """Launchers number the ranks of one node in a row."""
        placed = [(rank, seat.local_rank, seat) for rank, seat in self.seats.items() if seat.local_rank is not None]
        widest = max((local for _, local, _ in placed), default=0) + 1
        size = gcd(*(rank - local for rank, local, _ in placed), self.world or 0)
        for rank, own, seat in placed:
            for local in range(size if widest <= size <= 8 else widest):
                if rank - own + local in self.seats or local < own or self.world:
                    self._seat(rank - own + local, seat.said_by, seat.host, None, local)

    def who(self, origin: Origin, told: Exit | Heading | None = None) -> Who:
        """`told` is for a line that speaks of another process than the one that printed it."""
        log = self._logs.get(origin.log)
        if told:
            host = self._hosts.name_of(told.host) or self._host_of_line(origin)
            pid, local_rank, rank = told.pid, told.local_rank, told.rank
        else:
            host, pid, local_rank = self._host_of_line(origin), origin.pid, origin.local_rank
            rank = origin.rank if origin.stated else self._own_rank.get(origin.log)
        if rank is None:
            rank = self._find(log, origin.task, host, pid, local_rank)
        if rank is None and not told:
            if origin.task is not None and self.tasks_are_ranks:
                rank = origin.task
            elif origin.rank not in (origin.task, origin.local_rank) and not (log and log.stated_ranks):
                rank = origin.rank  # torch's "[Rank 3]", from before it labelled its lines
        if rank is not None:
            return Who(rank, self.seats[rank].host or host if rank in self.seats else host)
        return Who(None, host, (log.name.stem if log else "", origin.task, pid, local_rank))

    def seats_with(self, pids: Iterable[int]) -> list[RankPlace]:
        return [self.seats[rank] for pid in pids for rank in self._by_pid.get(pid, ())]

    def ranks_on(self, host: str | None) -> list[int]:
        return sorted(rank for rank, seat in self.seats.items() if host and seat.host == host)


def _tasks_are_ranks(exits: list[Exit], last_lines: list[Origin]) -> bool:
    """srun may start one torchrun on each node, and then its tasks are nodes."""
    if any(one.reporter in _TORCHRUN for one in exits):
        return False
    if labelled := [origin for origin in last_lines if origin.task is not None]:
        return all(origin.local_rank is None and origin.rank == origin.task for origin in labelled)
    tasks = max((task for one in exits for task in one.tasks), default=0)
    return not tasks or 2 * tasks >= max((origin.rank or 0 for origin in last_lines if origin.stated), default=0)


def _world_in(placements: list[Placement]) -> int:
    whole = Counter(one.world for one in placements if one.world and not one.in_group)
    return whole.most_common(1)[0][0] if whole else max((one.world or 0 for one in placements), default=0)
