"""One job's last attempt: its processes, what became of each, and when it ran."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from cudawhy.model.clock import Stamp, stamp_in
from cudawhy.model.facts import Event, Milestone, Origin
from cudawhy.model.process_facts import LastLine, Placement
from cudawhy.model.recording import Recording
from cudawhy.rules.distributed.ranks.attempts import last_attempt
from cudawhy.rules.distributed.ranks.hosts import Hosts, is_address, may_be_same
from cudawhy.rules.distributed.ranks.log_index import Log
from cudawhy.rules.distributed.ranks.process_ends import FOLLOWED, OWN, Fate, ProcessEnd, ProcessEnds
from cudawhy.rules.distributed.ranks.rank_attribution import RankAttribution
from cudawhy.rules.distributed.ranks.rank_map import RankMap, RankPlace
from cudawhy.rules.distributed.ranks.stalled_collectives import with_failed_calls

Kind = TypeVar("Kind")
_WAIT = re.compile(r"Timeout\(ms\)=(\d{1,9})|waiting (\d{1,9})ms")


class Job:
    def __init__(self, logs: Sequence[Log], hosts: Hosts, recordings: Sequence[Recording] = ()) -> None:
        self.logs, self.earlier = last_attempt(logs)
        self.recordings = list(with_failed_calls(recordings))
        self.rank_map = RankMap(self.logs, hosts)
        self.speakers = RankAttribution(self.logs, self.rank_map)
        self.outcomes = ProcessEnds(self.logs, self.speakers)

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [one for log in self.logs for one in log.all(kind)]

    def seat(self, rank: int) -> RankPlace:
        return self.rank_map.seats.get(rank) or RankPlace()

    @cached_property
    def ranks(self) -> list[int]:
        """Launchers count from 0 with no gaps."""
        known = {*self.rank_map.seats, *self.by_rank, *(recording.rank for recording in self.recordings)}
        listed = (group.ranks[-1] for one in self.recordings for group in one.groups.values() if group.ranks)
        count = max(self.rank_map.world or 0, max(known, default=-1) + 1, max(listed, default=-1) + 1)
        return list(range(count)) if count <= 8 * len(known) + 64 else sorted(known)

    @property
    def has_peers(self) -> bool:
        return len(self.rank_map.seats) > 1 or len(self.by_rank) > 1 or len(self.hosts) > 1

    @cached_property
    def by_rank(self) -> dict[int, ProcessEnd]:
        return {who.rank: outcome for who, outcome in self.outcomes.of.items() if who.rank is not None}

    @cached_property
    def hosts(self) -> set[str]:
        placed = {seat.host for seat in self.rank_map.seats.values()}
        others = {log.host for log in self.logs} | {who.host for who in self.outcomes.of}
        return {host for host in placed | others if host}

    def may_have_run_on(self, host: str) -> bool:
        return host in self.hosts or not self.all_hosts_known or any(may_be_same(host, one) for one in self._host_kinds)

    @cached_property
    def _host_kinds(self) -> list[str]:
        """One name and one address stand for all, since the two cannot be compared."""
        return list({is_address(host): host for host in self.hosts}.values())

    @cached_property
    def log_numbers(self) -> set[int]:
        return {log.number for log in self.logs}

    @cached_property
    def all_hosts_known(self) -> bool:
        return bool(self.ranks) and all(self.seat(rank).host for rank in self.ranks)

    @cached_property
    def ranks_of_an_unheard_node(self) -> list[int]:
        """Where the logs place all ranks but one node's worth."""
        unplaced = [rank for rank in self.ranks if not self.seat(rank).host]
        sizes = set(Counter(host for rank in self.ranks if (host := self.seat(rank).host)).values())
        return unplaced if sizes == {len(unplaced)} and unplaced[-1] - unplaced[0] < len(unplaced) else []

    @cached_property
    def last_words(self) -> dict[int, Origin]:
        """Of each rank whose output is in these logs."""
        origins = [one.origin for one in self.all(Placement) if one.in_group] + [
            one.origin for one in self.all(LastLine)
        ]
        origins += [log.extent.origin for log in self.logs]
        spoken = ((self.rank_map.who(origin).rank, origin) for origin in origins)
        return {rank: origin for rank, origin in spoken if rank is not None}

    @cached_property
    def worked(self) -> bool:
        runs = self.outcomes.runs.values()
        steps = (fact for fact in self.speakers.facts if isinstance(fact, Milestone) and fact.event is Event.PROGRESS)
        return any(run.worked for run in runs) or any(True for _ in steps)

    @cached_property
    def finished(self) -> bool:
        return bool(self.outcomes.having(Fate.FINISHED)) and not self.outcomes.having(*OWN, *FOLLOWED, Fate.EXITED)

    @cached_property
    def started(self) -> Stamp | None:
        origins = [log.extent.first for log in self.logs] + [one.origin for one in self.all(Placement)[:64]]
        stamp, failed = _earliest([stamp_in(origin.text) for origin in origins]), self.failed
        return stamp if stamp and (failed is None or failed.since(stamp) > 0) else None

    @cached_property
    def failed(self) -> Stamp | None:
        """When the first thing went wrong: a timeout is printed as long after that as it says."""
        stamps = []
        for outcome in self.outcomes.having(*OWN, *FOLLOWED) or self.outcomes.having(Fate.EXITED, Fate.ENDED):
            stamp = stamp_in(outcome.origin.text) or (stamp_in(outcome.exit.origin.text) if outcome.exit else None)
            wait = _WAIT.search(outcome.origin.text)
            waited = int(wait[1] or wait[2]) // 1000 if wait else 0
            stamps.append(stamp and stamp._replace(seconds=stamp.seconds - waited))
        return _earliest(stamps)

    @cached_property
    def ended(self) -> Stamp | None:
        origins = [log.extent.origin for log in self.logs] + [one.origin for one in self.outcomes.of.values()]
        stamps = [stamp for origin in origins if (stamp := stamp_in(origin.text))]
        if not stamps:  # a traceback has no time of its own
            origins = [
                one for log in self.logs[:64] for one in (log.extent.first, *(fact.origin for fact in log.facts))
            ]
            stamps = [stamp for origin in origins if (stamp := stamp_in(origin.text))]
        return max(stamps, key=lambda stamp: stamp.since(stamps[0]), default=None)


def _earliest(stamps: Sequence[Stamp | None]) -> Stamp | None:
    known = [stamp for stamp in stamps if stamp]
    return min(known, key=lambda stamp: stamp.since(known[0]), default=None)
