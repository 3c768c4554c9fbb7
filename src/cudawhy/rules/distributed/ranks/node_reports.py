"""What the nodes' own logs and the scheduler say of each host, whatever job ran there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from cudawhy.engine.context import Context, as_evidence
from cudawhy.engine.diagnose import judge_log, passed_over
from cudawhy.engine.notes import before_the_reboot
from cudawhy.engine.registry import Trait, has_trait, layer_of
from cudawhy.model.clock import DAY, HOUR, Stamp, stamp_in, uptime_in
from cudawhy.model.diagnosis import Cause, Confidence, Diagnosis, Evidence, Finding
from cudawhy.model.facts import Event, Milestone, Signal, Traceback, Xid
from cudawhy.model.hostlist import folded
from cudawhy.model.process_facts import Alias, NodeEvent
from cudawhy.rules.distributed.ranks.log_index import Log, LogIndex, Moment, is_about_the_node, is_listed
from cudawhy.rules.distributed.ranks.log_paths import known_host_in
from cudawhy.rules.hardware.xids import LOOK_ELSEWHERE, may_be_an_echo, read_xids

_PID = re.compile(r"\bpid=(\d{1,9})|[Kk]ill(?:ed)? process (\d{1,9})")
_APART = DAY // 4  # a quiet stretch that parts one episode on a node from the next
_MAX_EPISODES = 6
ZONES = 14 * HOUR  # a kernel's log and a job's may be in different time zones
DRIFT = 5 * 60


class Kind(Enum):
    BROKEN = auto()
    BYSTANDER = auto()  # a healthy GPU, whose work a link's failure elsewhere ended
    LOST = auto()
    KILL = auto()  # for lack of RAM
    PROGRAM = auto()  # an Xid that usually blames the program
    UNKNOWN = auto()  # a failure that no rule explains


@dataclass
class NodeReport:
    kind: Kind
    host: str | None
    finding: Finding | None
    evidence: Evidence
    stamp: Stamp | None = None
    age: int | None = None  # in seconds before the end of its log, where that gives only the uptime
    pids: frozenset[int] = frozenset()
    facts: list[Moment] = field(default_factory=list)
    log: int | None = None

    @property
    def of_a_link(self) -> bool:
        """A GPU that fails takes its links down, and the GPUs and switches at their other ends report that."""
        return self.finding is not None and self.finding.cause is Cause.NVLINK_FAILURE

    @property
    def of_a_bystander(self) -> bool:
        """All that it shows is what a healthy GPU logs when a peer fails."""
        return bool(self.facts) and all(isinstance(fact, Xid) and may_be_an_echo(fact) for fact in self.facts)

    @property
    def of_a_switch(self) -> bool:
        return any(isinstance(fact, Xid) and fact.kind == "sxid" for fact in self.facts[:1])

    @property
    def of_the_scheduler(self) -> bool:
        return self.kind is Kind.LOST and self.log is not None and self.host is not None

    @property
    def of_a_pod(self) -> bool:
        return any(map(is_listed, self.facts))

    @property
    def summary(self) -> str:
        return self.finding.summary if self.finding else self.evidence.remark or "a failure that no rule explains"


class NodeReports:
    def __init__(self, log_index: LogIndex, checkups: Mapping[str, Diagnosis]) -> None:
        self.all: list[NodeReport] = []
        self.notes: list[str] = []
        self._log_index = log_index
        by_host: dict[str | None, list[Moment]] = {}
        for log in log_index.logs:
            for fact in self._node_facts(log):
                by_host.setdefault(fact.origin.host, []).append(fact)
        self._ends = {log.number: uptime_in(log.extent.origin.text) for log in log_index.logs}
        for host, facts in by_host.items():
            boots = [fact for fact in facts if isinstance(fact, Milestone)]
            for episode in _episodes([fact for fact in facts if not isinstance(fact, Milestone)]):
                self._take(host, episode, boots)
        for name, checkup in checkups.items():
            host = log_index.hosts.name_of(name)
            for finding in checkup.findings:
                if layer_of(finding.cause) == "node" or finding.cause is Cause.NODE_LOST:
                    kind = Kind.LOST if finding.cause is Cause.NODE_LOST else Kind.BROKEN
                    evidence = finding.evidence[0] if finding.evidence else Evidence(name, None, finding.summary)
                    self.all.append(NodeReport(kind, host, replace(finding, host=host), evidence))
        self._excuse_bystanders()
        self.all += self._losses()

    def _excuse_bystanders(self) -> None:
        """NVLink may join a whole rack, so one broken link shows in the log of every node."""
        faults = [(one, one.finding.cause) for one in self.all if one.finding and not one.of_a_bystander]
        broken = [one for one, cause in faults if has_trait(cause, Trait.BREAKS_LINKS)]
        explains_a_job = any(one.key == "nvlink-error" for log in self._log_index.logs for one in log.all(Signal))

        def is_excused(report: NodeReport) -> bool:
            outranked = report.of_a_bystander and any(_coincide(report, fault) for fault in broken)
            return outranked or (report.kind is Kind.BYSTANDER and not explains_a_job)

        if hosts := folded(report.host for report in self.all if report.host and is_excused(report)):
            note = f"The Xids on {hosts} are what a healthy GPU logs when a link fails elsewhere."
            self.notes.insert(0, note if broken else f"{note} {LOOK_ELSEWHERE}")
        self.all = [report for report in self.all if not is_excused(report)]

    def _node_facts(self, log: Log) -> Iterator[Moment]:
        hosts = self._log_index.hosts
        for fact in log.facts:
            if isinstance(fact, Traceback) or (isinstance(fact, Milestone) and fact.event is not Event.BOOT):
                continue
            if is_about_the_node(fact) or is_listed(fact) or not log.of_a_job:
                # A scheduler's or a monitor's line names the host that it speaks of, and a syslog's also its own.
                named = known_host_in(fact.origin.text, hosts) if not (fact.origin.host or log.host) else None
                if isinstance(fact, Signal) and (is_listed(fact) or fact.key == "gpu-count"):
                    named = known_host_in(fact.origin.text, hosts)
                if is_listed(fact) and not named:  # under the heading of its pod
                    above = [one.name for one in log.all(Alias) if one.origin.position < fact.origin.position]
                    named = above[-1] if above else None
                host = hosts.name_of(named or fact.origin.host) or log.host
                yield replace(fact, origin=replace(fact.origin, host=host))

    def _take(self, host: str | None, facts: list[Moment], boots: Sequence[Moment]) -> None:
        lines = {(fact.origin.source, fact.origin.line): fact for fact in facts}
        for kind, finding, evidence in self._readings(host, Context([*self._log_index.settings, *facts, *boots])):
            own = [fact for line in evidence if (fact := lines.get((line.source, line.line)))]
            if own and kind is Kind.KILL:  # the finding cites the first, and any of them may be the job's
                own = [fact for fact in facts if isinstance(fact, Signal) and fact.key == "oom-killer"] or own
            if own:
                self.all.append(self._report(kind, host, finding and replace(finding, host=host), evidence[0], own))

    def _readings(self, host: str | None, context: Context) -> list[tuple[Kind, Finding | None, Sequence[Evidence]]]:
        diagnosis, xids = judge_log(context), read_xids(context)
        findings = diagnosis.findings[:1] + tuple(
            one for one in diagnosis.findings[1:] if one.confidence is not Confidence.POSSIBLE
        )
        if xids.bystanders and not findings:
            return [(Kind.BYSTANDER, one, one.evidence) for one in xids.bystanders[:1]]
        notes = [*xids.notes[:5], *passed_over(xids.suspicions, diagnosis.findings), *before_the_reboot(context)]
        self.notes += [f"On {host}: {note}" if host else note for note in notes]
        if findings:
            return [(_kind_of(one), one, one.evidence) for one in findings]
        return [(Kind.UNKNOWN, None, [line]) for line in diagnosis.unexplained[:1]]

    def _report(
        self, kind: Kind, host: str | None, finding: Finding | None, line: Evidence, own: list[Moment]
    ) -> NodeReport:
        first = own[0].origin
        end, uptime = self._ends.get(first.log), uptime_in(first.text)
        pids = frozenset(int(pid[1] or pid[2]) for fact in own for pid in _PID.finditer(fact.origin.text))
        age = end - uptime if end is not None and uptime is not None else None
        return NodeReport(kind, host, finding, line, stamp_in(first.text), age, pids, own, first.log)

    def _losses(self) -> Iterator[NodeReport]:
        events = [one for log in self._log_index.logs for one in log.all(NodeEvent)]
        context, name_of = Context(self._log_index.settings), self._log_index.hosts.name_of
        latest: dict[tuple[str | None, int], NodeReport] = {}
        for event in events:
            for host in [name_of(name) for name in event.hosts] or [None]:
                earlier = latest.get((host, event.origin.log))
                if event.recovered:
                    if earlier and earlier.finding:
                        back = as_evidence(event.origin, "it came back")
                        earlier.finding = replace(earlier.finding, evidence=(earlier.evidence, back))
                    continue
                evidence, stamp = as_evidence(event.origin), stamp_in(event.origin.text)
                if earlier and not (stamp and earlier.stamp and stamp.since(earlier.stamp) > _APART):
                    continue
                summary = f"the scheduler lost {host or 'a node'}"
                finding = replace(
                    context.finding(Cause.NODE_LOST, Confidence.LIKELY, summary, (), [evidence]), host=host
                )
                latest[host, event.origin.log] = NodeReport(
                    Kind.LOST, host, finding, evidence, stamp, log=event.origin.log
                )
        named = any(host for host, _ in latest)
        return (report for report in latest.values() if report.host or not named)


def _coincide(one: NodeReport, other: NodeReport) -> bool:
    return not (one.stamp and other.stamp) or same_minutes(one.stamp.since(other.stamp))


def same_minutes(apart: int) -> bool:
    """Clocks may be in different time zones, so whole hours are not compared."""
    return abs(apart) <= ZONES and min(apart % HOUR, -apart % HOUR) <= DRIFT


def _kind_of(finding: Finding) -> Kind:
    if finding.cause is Cause.HOST_OUT_OF_MEMORY:
        return Kind.KILL
    return Kind.PROGRAM if layer_of(finding.cause) == "program" else Kind.BROKEN


def _episodes(facts: list[Moment]) -> list[list[Moment]]:
    """Last month's fault must not stand for today's. What has no time, such as nvidia-smi's output, is of the last."""
    episodes: list[list[Moment]] = []
    timeless: list[Moment] = []
    last: dict[bool, int] = {}
    for fact in facts:
        stamp = stamp_in(fact.origin.text)
        at = stamp.seconds if stamp else uptime_in(fact.origin.text) if isinstance(fact, Xid | Signal) else None
        if at is None:
            timeless.append(fact)
            continue
        if not episodes or abs(at - last.get(bool(stamp), at)) > _APART:
            episodes.append([])
        episodes[-1].append(fact)
        last[bool(stamp)] = at
    episodes = episodes[-_MAX_EPISODES:] or [[]]
    episodes[-1] += timeless
    return [episode for episode in episodes if episode]
