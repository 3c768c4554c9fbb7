"""Sorts facts by log, and says what each log is: a job's, a node's, or a scheduler's listing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, get_args

from cudawhy.engine.last_run import role_of
from cudawhy.engine.registry import Role
from cudawhy.model.facts import Event, Fact, Milestone, Setting, Signal, Traceback, Xid
from cudawhy.model.process_facts import Alias, Exit, Extent, LastLine, Managed, NodeEvent, Placement, ProcessFact
from cudawhy.rules.distributed.ranks.hosts import Hosts, is_address, key_of
from cudawhy.rules.distributed.ranks.log_paths import LogName, known_host_in, likely_host_in, names_of
from cudawhy.rules.memory.host import is_kernel_kill

Moment = Signal | Traceback | Milestone | Xid
_MOMENTS = get_args(Moment)
Kind = TypeVar("Kind")
_OF_THE_MACHINE = ("dcgm-failure", "pcie-errors")
_LISTED = re.compile(r"\d/\d +OOMKilled|[Rr]eason: +OOMKilled|\"OOMKilled\"")
_EXIT_CODE = re.compile(r'"?exitCode"?: |Exit Code: ')


@dataclass
class Log:
    name: LogName
    extent: Extent
    facts: list[Moment] = field(default_factory=list)
    process_facts: list[ProcessFact] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    host: str | None = None  # where all of it was written
    filed_under: str | None = None  # the host's name as the path has it

    @property
    def number(self) -> int:
        return self.extent.origin.log

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [item for item in (self.facts if kind in _MOMENTS else self.process_facts) if type(item) is kind]

    @cached_property
    def stated_ranks(self) -> frozenset[int]:
        origins = (voice.origin for voice in self.all(LastLine))
        return frozenset(origin.rank for origin in origins if origin.stated and origin.rank is not None)

    @cached_property
    def of_a_job(self) -> bool:
        if self.stated_ranks or any(isinstance(one, Exit | Placement) for one in self.process_facts):
            return True
        if self.name.of_a_node and self.name.rank is None:
            return False
        listing = any(isinstance(one, Alias | NodeEvent) for one in self.process_facts)
        own = (fact for fact in self.facts if not is_about_the_node(fact) and not is_listed(fact))
        return any(True for _ in own) or not (self.facts or listing)


def is_about_the_node(fact: Moment) -> bool:
    if isinstance(fact, Signal):
        return role_of(fact) is Role.STATE or fact.key in _OF_THE_MACHINE or is_kernel_kill(fact)
    return isinstance(fact, Xid) or (isinstance(fact, Milestone) and fact.event is Event.BOOT)


def is_listed(fact: Moment) -> bool:
    """The state of some pod, in kubectl's output."""
    return isinstance(fact, Signal) and fact.key == "oom-killer" and bool(_LISTED.search(fact.origin.text))


class LogIndex:
    def __init__(self, facts: Sequence[Fact], process_facts: Sequence[ProcessFact], hosts: Hosts) -> None:
        extents = {one.origin.log: one for one in process_facts if isinstance(one, Extent)}
        names = names_of(extent.origin.source for extent in extents.values())
        by_number = {number: Log(names[extent.origin.source], extent) for number, extent in extents.items()}
        self.settings = [fact for fact in facts if isinstance(fact, Setting)]
        for fact in facts:
            if not isinstance(fact, Setting):
                by_number[fact.origin.log].facts.append(fact)
            elif fact.origin.log:
                by_number[fact.origin.log].settings.append(fact)
        for told in process_facts:
            by_number[told.origin.log].process_facts.append(told)
        self.logs = list(by_number.values())
        self.hosts = hosts
        self.schedulers = {one.scheduler for one in process_facts if isinstance(one, Managed)}
        for log in self.logs if "kubernetes" in self.schedulers else ():
            _drop_exit_codes(log)
        printed = {log.number: set(_hosts_in(log)) for log in self.logs}
        _add_hosts(hosts, set().union(*printed.values()), process_facts)
        if len(self.logs) != 1:
            self._place_logs(printed)

    def _guess_hosts_from_paths(self) -> set[str]:
        """A node's log gives its name to the folder, and so to the ranks' logs beside it."""
        guesses = set()
        for log in sorted(self.logs, key=lambda log: log.of_a_job):
            log.filed_under = known_host_in(log.name.path, self.hosts)
            guess = likely_host_in(log.name, not log.of_a_job)
            if guess and key_of(guess) not in self.hosts and len(guess) > len(log.filed_under or ""):
                log.filed_under = key_of(guess)
                guesses.add(log.filed_under)
                self.hosts.add(guess)
        return guesses

    def _place_logs(self, printed: dict[int, set[str]]) -> None:
        hosts, guesses = self.hosts, self._guess_hosts_from_paths()
        for log in self.logs:
            inside = set(filter(None, map(hosts.name_of, printed[log.number])))
            if len(inside) == 1 and log.filed_under and (filed := hosts.name_of(log.filed_under)) not in inside:
                (own,) = inside
                # `node0` may be only a label for the host inside. A container's name or an address yields to it.
                label = log.filed_under in guesses and not is_address(own) and not re.fullmatch("[0-9a-f]{12}", own)
                hosts.equate(*((log.filed_under, own) if label else (own, filed or own)))
        for log in self.logs:
            inside = set(filter(None, map(hosts.name_of, printed[log.number])))
            if len(inside) < 2:
                single = log.name.of_one_rank or not log.of_a_job
                log.host = hosts.name_of(log.filed_under) or (next(iter(inside), None) if single else None)


def _drop_exit_codes(log: Log) -> None:
    """Of a Kubernetes listing, since the pods that are torn down exit with 137 too."""
    if any(one.scheduler == "kubernetes" for one in log.all(Managed)):
        log.facts = [fact for fact in log.facts if not _EXIT_CODE.match(fact.origin.text)]


def _add_hosts(hosts: Hosts, printed: set[str], process_facts: Iterable[ProcessFact]) -> None:
    for name in sorted(printed):
        hosts.add(name)
    for one in process_facts:
        if isinstance(one, Alias):
            hosts.equate(one.name, one.host)
        elif isinstance(one, NodeEvent):
            for name in one.hosts:
                hosts.add(name)


def _hosts_in(log: Log) -> Iterator[str]:
    yield from (one.host for one in log.process_facts if isinstance(one, (Placement, Exit)) and one.host)
    yield from (one.origin.host for items in (log.facts, log.process_facts) for one in items if one.origin.host)
