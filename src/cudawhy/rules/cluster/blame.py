"""Puts the ranks at fault, and no victim, into a finding."""

from collections.abc import Sequence
from dataclasses import replace

from cudawhy.knowledge.causes.cluster import LONGER_WAIT, SAME_CALLS
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Action, Confidence, Evidence, Finding
from cudawhy.model.facts import Signal
from cudawhy.model.sightings import Teller
from cudawhy.model.steps import Inspect, Rerun, Step
from cudawhy.rules.case import Case, as_evidence, distinct
from cudawhy.rules.cluster.job import Job
from cudawhy.rules.cluster.outcomes import FOLLOWED, OWN, Fate, ProcessEnd
from cudawhy.rules.cluster.suspects import Manner, Suspects

_OF_VICTIMS = (Cause.COLLECTIVE_TIMEOUT, Cause.NETWORK_FAILURE)
_SIGNALS = {-4: "an illegal instruction", -6: "an abort", -8: "an arithmetic fault", -11: "a segmentation fault"}


def culprits_of(job: Job) -> list[ProcessEnd]:
    """The processes that failed by themselves. An error with no label goes to the rank that its launcher names."""
    own = job.outcomes.having(*OWN)
    if any(one.error for one in own):  # whoever was killed beside them was killed in the tear-down
        own = [one for one in own if one.error or one.fate is Fate.SIGNALLED or _told_first(one)]
    own = [named for one in own for named in _identified(one, job)]
    victims = job.outcomes.having(*FOLLOWED)
    if not own and not any(one.who.rank is None for one in victims):
        left = [one for one in job.outcomes.having(Fate.EXITED) if one.who.rank in job.last_words]
        own = left if len(left) == 1 and victims and all(one.fate is Fate.ORPHANED for one in victims) else []
    late = [replace(one, fate=Fate.FAULT, origin=one.late[0].origin, error=one.late[0]) for one in victims if one.late]
    if not own and 0 < 4 * len(late) <= len(victims):  # the few whose GPU failed, among many that only waited
        own = [one for one in late if isinstance(one.error, Signal)]
    return own


def _told_first(one: ProcessEnd) -> bool:
    return one.exit is not None and one.exit.teller is Teller.FIRST_FAILURE


def _identified(one: ProcessEnd, job: Job) -> list[ProcessEnd]:
    if one.who.rank is not None or one.error is None:
        return [one]
    label, host = one.who.label, one.who.host
    if any(other.who.label[:2] == label[:2] for other in job.outcomes.having(*FOLLOWED)):
        return [one]  # some of the ranks that exited were victims, and nothing says which
    logs = {log.number for log in job.logs if log.name.stem == label[0]}
    left = [
        other
        for other in job.outcomes.having(Fate.EXITED)
        if other.who.rank is not None and other.origin.log in logs and other.origin.task in (None, one.origin.task)
    ]
    left = [other for other in left if host is None or other.who.host in (None, host)]
    return [replace(one, who=other.who, exit=other.exit) for other in left] or [one]


def seated(finding: Finding, job: Job, culprits: Sequence[ProcessEnd], suspects: Suspects | None) -> Finding:
    cited = {(line.source, line.line) for line in finding.evidence if not line.is_consequence}
    if culprits:
        keys = {_key(one) for one in culprits if (one.origin.source, one.origin.line) in cited}
        matching = [one for one in culprits if _key(one) in keys or one.who.rank in (finding.ranks or ())]
        if finding.cause is Cause.HOST_OUT_OF_MEMORY:  # the scheduler's word on that names no rank
            matching += [one for one in culprits if one.fate is Fate.KILLED]
        matching = [one for one in matching if one.who.rank is not None] or [
            one for one in culprits if one.fate is not Fate.CRASH or len(culprits) == 1
        ]
        ranks = list(dict.fromkeys(one.who.rank for one in matching if one.who.rank is not None))
        ranks.sort(key=lambda rank: rank != finding.rank)
        host = next((one.who.host for one in matching if not ranks or one.who.rank == ranks[0]), None)
        if not ranks and len(job.hosts) < 2 and len(job.logs) < 3:  # on a lone node, a local rank is the rank
            ranks = sorted(finding.ranks or (), key=lambda rank: rank != finding.rank)
    elif finding.cause in _OF_VICTIMS or suspects or finding.confidence is Confidence.POSSIBLE:
        ranks, host = list(suspects.ranks) if suspects else [], suspects.host if suspects else None
    else:
        return finding
    seat = job.seat(ranks[0]) if ranks else None
    of_one_gpu = seat and finding.cause not in (Cause.HOST_OUT_OF_MEMORY, Cause.NETWORK_FAILURE, Cause.NODE_LOST)
    return replace(
        finding,
        rank=ranks[0] if ranks else None,
        ranks=tuple(sorted(ranks)) or None,
        host=(seat.host if seat else None) or host,
        gpu=finding.gpu or (seat.gpu if seat and of_one_gpu and not (suspects and suspects.host) else None),
    )


def _key(one: ProcessEnd) -> object:
    return one.error.key if isinstance(one.error, Signal) else one.fate


def with_suspects(findings: list[Finding], suspects: Suspects, job: Job, case: Case) -> list[Finding]:
    """Says whom the victims waited for."""
    first = findings[0] if findings else None
    if first is None and (job.outcomes.having(Fate.CRASH) or not suspects.summary):
        return findings
    if first and first.cause not in _OF_VICTIMS and first.confidence is not Confidence.POSSIBLE:
        return findings
    if first and not suspects.summary:
        return [replace(first, next=suspects.next), *findings[1:]]
    location = suspects.location or (first.location if first else None)
    elsewhere = bool(suspects.ranks) and suspects.manner is Manner.ABSENT  # than at the line where the others waited
    theirs = [replace(line, remark="a victim") for line in first.evidence[:2]] if first else []
    waited = bool(job.outcomes.having(Fate.WAITED) or job.recordings)
    left = any(rank in job.by_rank and job.by_rank[rank].fate is Fate.FINISHED for rank in suspects.ranks)
    if waited or left:
        cause, confidence = Cause.COLLECTIVE_TIMEOUT, Confidence.LIKELY
    elif first and first.confidence is not Confidence.POSSIBLE:
        cause, confidence = first.cause, first.confidence
    elif suspects.host:
        cause, confidence = Cause.NODE_LOST, Confidence.POSSIBLE
    else:
        cause, confidence = Cause.HOST_OUT_OF_MEMORY, Confidence.POSSIBLE
    if first and first.cause is Cause.NETWORK_FAILURE and suspects.host and not suspects.proven:
        cause, confidence = first.cause, Confidence.LIKELY
    evidence = distinct([*suspects.evidence, *theirs])
    hung = cause is Cause.COLLECTIVE_TIMEOUT
    fix, action = _remedy_for_a_hang(suspects, left) if hung else (None, None)
    if cause is Cause.NETWORK_FAILURE and suspects.host:
        fix = [
            Inspect("Check that node's ports and cables.", "ibstat; ip -br link"),
            Rerun("Run the job again without it."),
        ]
    summary = suspects.summary + (f" (the call at {location.file}:{location.line})" if elsewhere and location else "")
    found = case.finding(cause, confidence, summary, (), evidence, fix, suspects.next)
    found = replace(found, location=None if elsewhere else location, action=action)
    others = (
        [Cause.NODE_LOST] if suspects.host else [Cause.NETWORK_FAILURE] if confidence is Confidence.POSSIBLE else []
    )
    return [found, *case.suspects([other for other in others if other is not cause], ())]


def _remedy_for_a_hang(suspects: Suspects, left: bool) -> tuple[list[Step] | None, Action | None]:
    """`left`: the rank had finished its program."""
    if left or suspects.manner is Manner.AT_ODDS:
        return [SAME_CALLS], Action.FIX_CODE
    if not suspects.ranks:
        return None, None
    again = Rerun("Run the job again. A hang that stays with the node is the node's; one that moves is the code's.")
    if suspects.manner is Manner.STUCK:
        return [Inspect("Suspect that GPU or its link, and test it.", "dcgmi diag -r 2"), again], Action.INVESTIGATE
    return [again] if suspects.host else [again, SAME_CALLS, LONGER_WAIT], Action.RETRY


def without_a_word(
    culprits: Sequence[ProcessEnd], findings: list[Finding], case: Case
) -> tuple[list[Finding], list[Evidence]]:
    """For ranks that died with no error of their own: the findings, and what stays unexplained."""
    killed = [one for one in culprits if one.fate is Fate.KILLED]
    kept = [one for one in findings if one.cause not in _OF_VICTIMS and one.confidence is not Confidence.POSSIBLE]
    if kept:
        return kept, []
    if killed:
        summary = "a process was killed with SIGKILL, which is what the kernel does when RAM runs out"
        return [case.finding(Cause.HOST_OUT_OF_MEMORY, Confidence.LIKELY, summary, (), [killed[0].origin])], []
    first = culprits[0]
    code = first.exit.code if first.exit else 0
    how = f"died of {_SIGNALS[code]}" if code in _SIGNALS else f"exited with code {code}"
    who = "A process" if first.who.rank is None else f"Rank {first.who.rank}"
    remark = f"{who} {how} and printed no error. Rerun with PYTHONFAULTHANDLER=1, which prints the line."
    return [], [as_evidence(first.origin, remark, len(culprits) - 1)]
