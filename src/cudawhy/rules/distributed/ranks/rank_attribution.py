"""Gives each fact of a job's logs the process that it speaks of."""

from bisect import bisect_right
from dataclasses import replace

from cudawhy.engine.frames import is_launcher
from cudawhy.model.facts import Milestone, Signal, Traceback, Xid
from cudawhy.model.process_facts import Exit, Heading, Reporter
from cudawhy.rules.distributed.ranks.log_index import Log, is_about_the_node, is_listed
from cudawhy.rules.distributed.ranks.rank_map import RankMap, Who

# A launcher prints these of one of its processes.
REPORTED_DEATHS = ("killed", "task-killed", "bus-error")
_ENTRY_LINES = 3  # from the exit code to the end of an entry in torchrun's table
_LINES_PER_FRAME, _LINES_AROUND_FRAMES, _LONG_TRACEBACK = 4, 8, 24


class RankAttribution:
    """`facts` are the logs' own, with the rank and the host filled in."""

    def __init__(self, logs: list[Log], rank_map: RankMap) -> None:
        self.facts: list[Signal | Traceback | Milestone] = []
        self._rank_map = rank_map
        self._who: dict[int, Who] = {}
        self._reported: dict[int, Exit] = {}
        for log in logs:
            self._take(log)

    def who(self, fact: Signal | Traceback | Milestone) -> Who:
        return self._who[id(fact)]

    def exit_behind(self, signal: Signal) -> Exit | None:
        """The launcher's report of which this signal is a part."""
        return self._reported.get(id(signal))

    def leavers(self, one: Exit) -> list[Who]:
        if one.reporter is not Reporter.SRUN:
            return [self._rank_map.who(one.origin, one)]
        if self._rank_map.tasks_are_ranks:
            return [self._rank_map.who(one.origin, one._replace(rank=task)) for task in one.tasks]
        return [Who(None, self._rank_map.who(one.origin, one).host, ("task", task)) for task in one.tasks]

    def _take(self, log: Log) -> None:
        exits = sorted(log.all(Exit), key=lambda one: one.origin.position)
        headed = self._headed(log, exits)
        placed: dict[int, Traceback] = {}
        known: dict[Who, Who] = {}  # one object for each process, not for each fact
        for fact in sorted(log.facts, key=lambda fact: not isinstance(fact, Traceback)):
            if isinstance(fact, Xid) or is_about_the_node(fact) or is_listed(fact):
                continue
            who, report = self._printer_of(fact, headed), _report_of(fact, exits)
            who = next(iter(self.leavers(report)), who) if report else who
            # Where the rank is unknown, the line's label stays: it still tells the processes of one log apart.
            rank = who.rank if who.rank is not None or report else fact.origin.rank
            origin = replace(fact.origin, rank=rank, host=who.host)
            new: Signal | Traceback | Milestone
            if isinstance(fact, Signal):
                new = replace(fact, origin=origin, traceback=placed.get(id(fact.traceback), fact.traceback))
                self._reported |= {id(new): report} if report else {}
            elif isinstance(fact, Traceback):
                new = placed[id(fact)] = replace(fact, origin=origin)
            else:
                new = Milestone(origin, fact.event)
            self.facts.append(new)
            self._who[id(new)] = known.setdefault(who, who)

    def _printer_of(self, fact: Signal | Traceback | Milestone, headed: dict[int, Who]) -> Who:
        who, raised = self._rank_map.who(fact.origin), fact.traceback if isinstance(fact, Signal) else fact
        if who.rank is not None or not isinstance(raised, Traceback):
            return who
        return headed.get(id(raised)) or (self._rank_map.who(raised.origin) if raised.origin.stated else who)

    def _headed(self, log: Log, exits: list[Exit]) -> dict[int, Who]:
        """The tracebacks that stand under a launcher's heading."""
        entries = [one for one in exits if one.reporter in (Reporter.TABLE, Reporter.ROOT_CAUSE) and one.code > 0]
        headings: list[Heading | Exit] = sorted([*log.all(Heading), *entries], key=lambda one: one.origin.position)
        starts = [heading.origin.position for heading in headings]
        headed = {}
        for traceback in log.all(Traceback) if headings else ():
            index = bisect_right(starts, traceback.origin.position) - 1
            if index < 0 or is_launcher(traceback):
                continue
            heading, frames = headings[index], len(traceback.frames)
            reach = _LINES_AROUND_FRAMES + _LINES_PER_FRAME * frames * (4 if frames >= _LONG_TRACEBACK else 1)
            if (traceback.origin.line or 0) - (heading.origin.line or 0) <= reach:
                headed[id(traceback)] = self._rank_map.who(heading.origin, heading)
        return headed


def _report_of(fact: Signal | Traceback | Milestone, exits: list[Exit]) -> Exit | None:
    if not isinstance(fact, Signal) or fact.key not in (*REPORTED_DEATHS, "oom-killer"):
        return None
    line, reach = fact.origin.line or 0, _ENTRY_LINES if fact.key in REPORTED_DEATHS else 0
    above = bisect_right(exits, line, key=lambda one: one.origin.line or 0)
    last = exits[above - 1] if above else None
    return last if last and line - (last.origin.line or 0) <= reach and last.code < 0 else None
