"""Tells a job's failure: one sentence, a short timeline, and the part that each rank played."""

import re
from collections.abc import Iterator, Sequence

from cudawhy.engine.registry import CAUSES, MESSAGES
from cudawhy.model.clock import Stamp, stamp_in
from cudawhy.model.diagnosis import Action, Cause, Evidence, Finding
from cudawhy.model.facts import Origin, Signal, Traceback
from cudawhy.model.hostlist import folded
from cudawhy.model.incident import Happening, Member
from cudawhy.model.process_facts import Reporter
from cudawhy.model.text import capitalised, counted
from cudawhy.rules.distributed.ranks.job_analysis import JobAnalysis
from cudawhy.rules.distributed.ranks.process_ends import FOLLOWED, Fate, ProcessEnd
from cudawhy.rules.distributed.ranks.suspects import Suspects, named

_TO_DO = {
    Action.RETRY: "retry the job",
    Action.RESET: "reset the GPU",
    Action.REBOOT: "reboot the node",
    Action.REPLACE: "replace the GPU",
    Action.FIX_CODE: "fix the code",
    Action.FIX_INSTALL: "fix the install",
    Action.FIX_SETUP: "fix the set-up",
    Action.INVESTIGATE: "one more step will tell why",
}
_DID = {
    Fate.KILLED: "got SIGKILL",
    Fate.SIGNALLED: "crashed without a word",
    Fate.WAITED: "timed out waiting",
    Fate.ORPHANED: "lost a peer",
    Fate.EXITED: "exited with an error code",
    Fate.ENDED: "got the signal to stop",
    Fate.FINISHED: "finished",
}
_MAX_HAPPENINGS, _MAX_HOSTS_SHOWN, _FEW = 8, 60, 4
_SKEW = 5  # seconds by which a line may be late without any clock being wrong


def sentence(analysis: JobAnalysis | None, finding: Finding | None) -> str:
    ranks = analysis.ranks if analysis else ()
    if finding is None:
        if not analysis or not analysis.culprits:
            return ""
        first = analysis.culprits[0]
        where = _whereabouts(ranks, _hosts(analysis, ranks, first.who.host), None) or "one process"
        to_do = _TO_DO[Action.FIX_CODE] if first.fate is Fate.CRASH else "the logs do not say why"
        return capitalised(f"{where} failed{_others(analysis, ranks)}: {to_do}.")
    to_do = _TO_DO[finding.action or Action.INVESTIGATE]
    if finding.action is Action.FIX_SETUP:
        to_do = CAUSES[finding.cause].setup_change or to_do
    hosts = _hosts(analysis, ranks, finding.host)
    of_a_switch = bool(analysis and analysis.used and analysis.used[0].of_a_switch)
    where = _whereabouts(ranks, hosts, finding.gpu if hosts <= {finding.host} and not of_a_switch else None)
    if not where:
        return f"No one rank or node is shown to be at fault: {to_do}."
    verb = "stalled" if finding.cause is Cause.COLLECTIVE_TIMEOUT else "failed"
    return capitalised(f"{where} {verb}{_others(analysis, ranks) if analysis else ''}: {to_do}.")


def _hosts(analysis: JobAnalysis | None, ranks: Sequence[int], otherwise: str | None) -> set[str]:
    hosts = {host for rank in ranks if analysis and (host := analysis.job.seat(rank).host)}
    return hosts or set(filter(None, [otherwise]))


def _whereabouts(ranks: Sequence[int], hosts: set[str], gpu: str | None) -> str:
    listed = folded(hosts)
    on = f"hosts {listed}" if len(hosts) > 1 else listed and f"host {listed}"
    on = counted(len(hosts), "host") if len(hosts) > 1 and len(listed) > _MAX_HOSTS_SHOWN else on
    if not ranks:
        return " of ".join(filter(None, [gpu and f"GPU {gpu}", on]))
    place = ", ".join(filter(None, [on, gpu and f"GPU {gpu}"]))
    return named(ranks) + (f" ({place})" if place else "")


def _victims(analysis: JobAnalysis, ranks: Sequence[int]) -> set[int]:
    job, blamed = analysis.job, set(ranks)
    fates = (*FOLLOWED, Fate.ENDED, *((Fate.FAULT, Fate.EXITED) if analysis.used and blamed else ()))
    victims = {rank for rank, one in job.by_rank.items() if one.fate in fates}
    return (victims | {one.rank for one in job.recordings if one.pending}) - blamed


def _others(analysis: JobAnalysis, ranks: Sequence[int]) -> str:
    count = len(_victims(analysis, ranks))
    return f" first, and {counted(count, 'other rank' if ranks else 'rank')} followed" if count else ""


def members(analysis: JobAnalysis) -> tuple[Member, ...]:
    job, blamed = analysis.job, set(analysis.ranks)
    roles = dict.fromkeys(_victims(analysis, analysis.ranks), "victim") | dict.fromkeys(blamed, "culprit")
    return tuple(
        Member(rank, job.seat(rank).host, job.seat(rank).gpu, roles.get(rank, "unknown")) for rank in job.ranks
    )


def timeline(analysis: JobAnalysis) -> tuple[Happening, ...]:
    job, blamed = analysis.job, set(analysis.ranks)
    happenings = [*_on_the_nodes(analysis), *_on_the_suspects(analysis.suspects)]
    culprits = {one.who for one in analysis.culprits}
    ends = (one for one in job.outcomes.of.values() if one.who.rank is not None or not job.by_rank)
    rest = [one for one in ends if one.who not in culprits and one.fate is not Fate.FINISHED]
    happenings += _folded(sorted(analysis.culprits, key=lambda one: one.who.rank not in blamed))
    happenings += _folded([one for one in rest if one.fate not in (Fate.EXITED, Fate.ENDED)])
    told = blamed.union(job.by_rank)
    if waiting := [one for one in job.recordings if one.pending and one.rank not in told]:
        ranks = tuple(sorted(one.rank for one in waiting))
        happenings.append(Happening(None, f"{counted(len(ranks))} waited", ranks, waiting[0].source, None))
    if stop := job.outcomes.stopped:
        happenings.append(_happening("the scheduler or a person stopped the job", (), stop))
    happenings += _folded([one for one in rest if one.fate in (Fate.EXITED, Fate.ENDED) and one.origin != stop])
    return tuple(happenings[:_MAX_HAPPENINGS])


def _happening(text: str, ranks: tuple[int, ...], line: Origin | Evidence) -> Happening:
    stamp = stamp_in(line.text)
    return Happening(stamp.shown if stamp else None, text, ranks, line.source, line.line)


def _on_the_nodes(analysis: JobAnalysis) -> Iterator[Happening]:
    reports = [one for one in analysis.used if one is analysis.used[0] or not one.of_a_link]
    for report in list({(one.host, one.summary): one for one in reversed(reports)}.values())[::-1][:2]:
        unnamed = report.host and not report.of_the_scheduler
        text = f"{report.host}: {report.summary}" if unnamed else report.summary
        shown = report.stamp.shown if report.stamp else None
        yield Happening(shown, text, (), report.evidence.source, report.evidence.line)


def _on_the_suspects(suspects: Suspects | None) -> Iterator[Happening]:
    if suspects and suspects.ranks:
        line = suspects.evidence[0] if suspects.evidence else Origin("", None, "")
        yield _happening(f"{named(suspects.ranks)} stopped taking part", suspects.ranks, line)


def deeds(outcomes: Sequence[ProcessEnd]) -> str:
    """As in `rank 1 raised KeyError`."""
    return next(_folded(outcomes)).text


def _stamp(one: ProcessEnd) -> Stamp | None:
    return stamp_in(one.origin.text)


def _folded(outcomes: Sequence[ProcessEnd]) -> Iterator[Happening]:
    groups: dict[str, list[ProcessEnd]] = {}
    for one in outcomes:
        groups.setdefault(_deed(one), []).append(one)
    for deed, group in sorted(groups.items(), key=lambda item: item[1][0].fate.value):
        stamped = [(stamp, one) for one in group if (stamp := _stamp(one))]
        _, first = min(stamped, key=lambda pair: pair[0].since(stamped[0][0]), default=(None, group[0]))
        ranks = tuple(sorted({one.who.rank for one in group if one.who.rank is not None}))
        unnamed = "a process" if len(group) == 1 else "processes"
        who = named(ranks) if 0 < len(ranks) <= _FEW else counted(len(ranks)) if ranks else unnamed
        hosts = {one.who.host for one in group}
        on = f" on {first.who.host}" if len(hosts) == 1 and first.who.host else ""
        yield _happening(f"{who}{on} {deed}", ranks, first.origin)


def _deed(one: ProcessEnd) -> str:
    if isinstance(one.error, Traceback):
        return f"raised {(one.error.exception or 'an exception').rpartition('.')[2]}"
    if isinstance(one.error, Signal) and (one.fate is Fate.FAULT or one.error.key == "collectives-differ"):
        summary = MESSAGES[one.error.key].summary if one.error.key in MESSAGES else ""
        return f"reported: {re.split(r'[,(]', summary)[0].strip() or 'a GPU error'}"
    return _DID[one.fate]


def remarks(analysis: JobAnalysis) -> Iterator[str]:
    """On what would mislead a reader of these logs."""
    job, blamed = analysis.job, set(analysis.ranks)
    roots = {one.rank for one in job.outcomes.exits if one.reporter is Reporter.ROOT_CAUSE}
    wrong = sorted(_victims(analysis, ()).intersection(roots) - blamed)
    if wrong and (blamed or analysis.used):
        yield (
            f"torchrun gives {named(wrong)} as the root cause. It means the first to exit on its own node, and here "
            "that was a victim."
        )
    firsts = [report.stamp for report in analysis.used[:1]] or [_stamp(one) for one in analysis.culprits[:1]]
    later = [stamp for one in job.outcomes.having(*FOLLOWED) if (stamp := _stamp(one))]
    if firsts and (first := firsts[0]) and any(first.since(stamp) > _SKEW for stamp in later):
        yield "A victim's line is dated before the fault, so the hosts' clocks may differ. The timeline goes by cause."
