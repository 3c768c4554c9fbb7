"""The findings for one job: its ranks' own errors, or the ranks that were waited for, weighed against its nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cudawhy.knowledge.causes import LAYER
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Diagnosis, Evidence, Finding
from cudawhy.model.facts import Fact, Setting
from cudawhy.rules.case import Case, as_consequence, as_evidence, distinct
from cudawhy.rules.cluster.absentees import absentees_of
from cudawhy.rules.cluster.blame import culprits_of, seated, with_suspects, without_a_word
from cudawhy.rules.cluster.hosts import Hosts, may_be_same
from cudawhy.rules.cluster.job import Job
from cudawhy.rules.cluster.node_reports import Kind, NodeReport
from cudawhy.rules.cluster.outcomes import FOLLOWED, Fate
from cudawhy.rules.cluster.relevance import Bearing, bearing_of
from cudawhy.rules.raisers import is_plain_bug
from cudawhy.rules.ranking import at_most_likely, one_for_each_gpu

Judge = Callable[[Sequence[Fact]], Diagnosis]
# A broken GPU or a lost node can show as these, though they are filed as the program's or the install's.
_MISTAKEN_FOR = (Cause.DEVICE_INDEX_INVALID, Cause.KERNEL_MEMORY_FAULT, Cause.GPU_HIDDEN, Cause.DRIVER_MISSING)
_MAX_EVIDENCE = 6


class Verdict:
    def __init__(
        self, job: Job, hosts: Hosts, settings: Sequence[Setting], reports: Sequence[NodeReport], judge: Judge
    ) -> None:
        self.job = job
        self._case = Case(settings)
        self.culprits = culprits_of(job)
        self.suspects = None if self.culprits else absentees_of(job, hosts)
        if self.suspects and not self.suspects.proven and self._collectives_differ():
            self.suspects = None
        found = bool(self.culprits or (self.suspects and self.suspects.ranks))
        diagnosis = judge([*settings, *job.outcomes.telling(with_late_errors=not found)])
        self.findings, self.unexplained = list(diagnosis.findings), list(diagnosis.unexplained)
        self.notes, self.ending = list(diagnosis.notes), diagnosis.ending
        self._place_the_blame()
        blamed = self._blamed_hosts()
        self.bearings = sorted((bearing_of(one, job, blamed) for one in reports), key=lambda bearing: bearing.order)
        self.used: list[NodeReport] = []
        self._weigh_the_nodes()

    @property
    def ranks(self) -> tuple[int, ...]:
        """Those at fault, also where that is no GPU failure."""
        if self.findings:
            return self.findings[0].ranks or ()
        return tuple(sorted({one.who.rank for one in self.culprits if one.who.rank is not None}))

    @property
    def has_an_outcome(self) -> bool:
        outcomes = self.job.outcomes
        return bool(self.findings or self.unexplained or outcomes.of or outcomes.stopped)

    def _collectives_differ(self) -> bool:
        return any(getattr(one.error, "key", "") == "collectives-differ" for one in self.job.outcomes.of.values())

    def _place_the_blame(self) -> None:
        job = self.job
        if self.culprits and all(one.error is None for one in self.culprits):
            self.findings, silent = without_a_word(self.culprits, self.findings, self._case)
            self.unexplained += silent
        if self.suspects:
            self.findings = with_suspects(self.findings, self.suspects, job, self._case)
        self.findings = [seated(finding, job, self.culprits, self.suspects) for finding in self.findings]

    def _blamed_hosts(self) -> set[str | None]:
        if self.suspects and self.suspects.host:
            return {self.suspects.host}
        ranks = self.suspects.ranks if self.suspects else ()
        return {one.who.host for one in self.culprits} | {self.job.seat(rank).host for rank in ranks}

    def _weigh_the_nodes(self) -> None:
        standing = [bearing for bearing in self.bearings if self._can_explain(bearing)]
        if not standing:
            return
        best = standing[0]
        self.used = [best.report]
        if best.report.finding is None:
            self.unexplained.append(best.report.evidence)
        elif best.doubt and not best.tied:
            doubted = replace(
                best.report.finding, confidence=Confidence.POSSIBLE, summary=f"{best.report.summary}, but {best.doubt}"
            )
            self.findings.append(replace(doubted, next="Check that both clocks are in one time zone."))
        else:
            # Two nodes may fail together, as when a rack loses its power.
            others = [one for one in standing[1:] if _equally_sure(one, best)]
            self.used += [one.report for one in others]
            echoes = [one for one in others if one.report.of_a_link and one.report.host == best.report.host]
            alone = [one for one in (best, *others) if one.report.finding and one not in echoes]
            faults = one_for_each_gpu([self._on_its_ranks(one) for one in alone])
            if echoes:
                line = replace(echoes[0].report.evidence, remark="the other end of a link", repeats=len(echoes) - 1)
                faults[0] = replace(faults[0], evidence=(*faults[0].evidence[:2], line))
            self.findings = [self._with_the_jobs_lines(faults[0]), *faults[1:]]
            self.unexplained = []

    def _can_explain(self, bearing: Bearing) -> bool:
        job, kind = self.job, bearing.report.kind
        first = self.findings[0] if self.findings else None
        if bearing.objection or job.finished:
            return False
        fates = {one.fate for one in self.culprits}
        if kind is Kind.KILL:
            other_death = fates - {Fate.KILLED} and not (first and first.cause is Cause.HOST_OUT_OF_MEMORY)
            in_the_job = bearing.report.of_a_pod and bearing.report.host in job.hosts
            said = first is not None and first.cause is Cause.HOST_OUT_OF_MEMORY
            tied = bearing.tied or in_the_job or Fate.KILLED in fates or said
            return tied and not other_death and (bearing.by_process or not job.outcomes.stopped)
        if kind is Kind.UNKNOWN:
            return (first is None or first.confidence is not Confidence.CERTAIN) and not fates & {Fate.CRASH}
        if kind is Kind.PROGRAM:
            vague = first is None or first.confidence is Confidence.POSSIBLE or not self.culprits
            return bearing.tied and vague and not bearing.doubt and Fate.CRASH not in fates
        if bearing.report.finding and bearing.report.finding.cause is Cause.GPU_OVERHEATED:
            return bearing.by_host and not self.culprits
        if first is None:
            crashes = [one for one in self.culprits if one.fate is Fate.CRASH]
            plain = any(is_plain_bug(one.origin.text) for one in crashes)
            return not plain and (bearing.tied or not crashes) and not (job.outcomes.stopped and bearing.doubt)
        if kind is Kind.LOST:
            vague = first.confidence is Confidence.POSSIBLE and bearing.tied
            return (LAYER[first.cause] == "cluster" and Fate.FAULT not in fates) or not self.culprits or vague
        if first.cause is Cause.HOST_OUT_OF_MEMORY and first.confidence is Confidence.CERTAIN:
            return False
        vague = first.confidence is Confidence.POSSIBLE or first.cause in _MISTAKEN_FOR
        if LAYER[first.cause] == "cluster":
            return vague or Fate.FAULT not in fates or first.cause is Cause.NETWORK_FAILURE
        return vague or LAYER[first.cause] == "node"

    def _on_its_ranks(self, bearing: Bearing) -> Finding:
        report, job = bearing.report, self.job
        assert report.finding
        finding, blamed = report.finding, self._blamed_hosts()
        host = report.host or (next(iter(blamed)) if len(blamed) == 1 else None)
        here = {rank: seat for rank, seat in job.roster.seats.items() if may_be_same(seat.host, host)}
        placed = host is not None or len(job.hosts) < 2
        earlier = self.findings[0].ranks or () if self.findings else self.ranks
        ranks = (
            [
                rank
                for rank, seat in here.items()
                if seat.gpu and seat.gpu == finding.gpu and placed and seat.host == (host or seat.host)
            ]
            or [rank for rank, seat in here.items() if seat.pid in report.pids]
            or (job.roster.ranks_on(host) or job.ranks_of_an_unheard_node if report.kind is Kind.LOST else [])
            or [rank for rank in earlier if rank in here or rank not in job.roster.seats]
            or (job.roster.ranks_on(host) if report.of_a_pod else [])
        )
        ranks = sorted(ranks, key=lambda rank: (rank not in earlier, rank))
        finding = replace(finding, host=host, rank=ranks[0] if ranks else None, ranks=tuple(sorted(ranks)) or None)
        if report.kind is Kind.KILL and (bearing.by_process or any(one.fate is Fate.KILLED for one in self.culprits)):
            finding = replace(finding, confidence=Confidence.CERTAIN, next=None)
        if report.kind is not Kind.LOST and ranks and not finding.gpu and report.kind is not Kind.KILL:
            finding = replace(finding, gpu=job.seat(ranks[0]).gpu if len(ranks) == 1 else None)
        if report.kind is Kind.LOST and bearing.by_process:
            finding = replace(finding, confidence=Confidence.CERTAIN, next=None)
        if bearing.doubt or not (bearing.tied or job.outcomes.having(*FOLLOWED) or self.culprits):
            finding = at_most_likely(finding)
            step = f"Check the clocks: {bearing.doubt}." if bearing.doubt else None
            finding = replace(finding, next=finding.next or step or "Check that the job stopped at that time.")
        return finding

    def _with_the_jobs_lines(self, finding: Finding) -> Finding:
        lines: list[Evidence] = []
        for one in sorted(self.culprits, key=lambda one: one.who.rank != finding.rank)[:1]:
            lines.append(as_consequence(as_evidence(one.origin, None, len(self.culprits) - 1)))
        if self.suspects and self.suspects.ranks:
            lines += self.suspects.evidence[:1]
        if victims := self.job.outcomes.having(*FOLLOWED):
            line = as_evidence(victims[0].origin, None, len(victims) - 1)
            lines.append(as_consequence(line, "other processes noticed the failure"))
        own = finding.evidence[: _MAX_EVIDENCE - len(lines)]
        location = self.findings[0].location if self.findings and LAYER[finding.cause] == "program" else None
        return replace(finding, evidence=distinct([*own, *lines]), location=finding.location or location)


def _equally_sure(one: Bearing, best: Bearing) -> bool:
    if one.report.kind is not best.report.kind and one.report.host != best.report.host:
        return False
    if one.report.host == best.report.host:  # more evidence, or a second GPU
        return one.report.kind in (best.report.kind, Kind.LOST) and not one.doubt
    return not one.doubt and (one.by_host, one.by_time) == (best.by_host, best.by_time)
