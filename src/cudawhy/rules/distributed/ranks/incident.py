"""The answer for the logs of many ranks or nodes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cudawhy.engine.actions import with_action
from cudawhy.engine.context import distinct
from cudawhy.engine.frames import entry_point, is_launcher
from cudawhy.engine.ranking import one_for_each_gpu, sure_first
from cudawhy.engine.registry import Trait, has_trait, layer_of
from cudawhy.engine.setup import Setup
from cudawhy.model.diagnosis import Action, Cause, Confidence, Diagnosis, Evidence, Finding
from cudawhy.model.facts import Fact, Setting, Traceback
from cudawhy.model.hostlist import folded
from cudawhy.model.incident import Incident
from cudawhy.model.process_facts import ProcessFact
from cudawhy.model.recording import Recording
from cudawhy.model.steps import Step
from cudawhy.model.text import capitalised, counted
from cudawhy.repair.node_isolation import Scheduler, isolating_steps
from cudawhy.repair.wording import diagnose, placeholders, worded
from cudawhy.rules.distributed.ranks import summary
from cudawhy.rules.distributed.ranks.hosts import Hosts
from cudawhy.rules.distributed.ranks.job import Job
from cudawhy.rules.distributed.ranks.job_analysis import JobAnalysis, Judge
from cudawhy.rules.distributed.ranks.job_grouping import jobs_in
from cudawhy.rules.distributed.ranks.log_index import LogIndex
from cudawhy.rules.distributed.ranks.log_paths import shared_length
from cudawhy.rules.distributed.ranks.node_reports import Kind, NodeReport, NodeReports
from cudawhy.rules.distributed.ranks.stalled_collectives import sets_of
from cudawhy.rules.distributed.ranks.suspects import named

_MAX_FINDINGS, _MAX_OF_A_KIND = 8, 4
_DATE_IN_A_NAME = re.compile(r"20\d\d[-_]?[01]\d[-_]?[0-3]\d(?:[-_T/]?\d\d){0,3}")
_COPIED_WITHIN = 60  # seconds: files whose times are this close may have been copied together


def investigate(
    facts: Sequence[Fact],
    process_facts: Sequence[ProcessFact],
    recordings: Sequence[Recording] = (),
    checkups: Mapping[str, Diagnosis] | None = None,
    notes: Sequence[str] = (),
    judge: Judge = diagnose,
) -> Incident | None:
    """None where the input tells of one process on one host. `checkups` are what snapshots say of each host."""
    hosts = Hosts(checkups or ())
    log_index = LogIndex(facts, process_facts, hosts)
    jobs = _jobs(log_index, recordings)
    nodes = NodeReports(log_index, checkups or {})
    of_a_cluster = (
        bool(recordings) or any(job.has_peers for job in jobs) or _has_many_hosts(log_index, nodes, checkups or ())
    )
    if not of_a_cluster and len(jobs) < 2:
        return None
    analyses = [JobAnalysis(job, hosts, _settings_of(job, jobs, log_index), nodes.all, judge) for job in jobs]
    incident = _incident(_latest_failure_first(analyses), log_index, nodes)
    incident = incident if of_a_cluster else replace(incident, summary="", timeline=())
    setup = Setup(log_index.settings)
    return worded(replace(incident, notes=tuple(dict.fromkeys([*notes, *incident.notes]))), setup, placeholders(setup))


def _has_many_hosts(log_index: LogIndex, nodes: NodeReports, checked: Iterable[str]) -> bool:
    places = {report.host for report in nodes.all} | {log.host for log in log_index.logs} | set(checked)
    return len(places - {None}) > 1 or any(report.kind is Kind.LOST for report in nodes.all)


def _incident(analyses: list[JobAnalysis], log_index: LogIndex, nodes: NodeReports) -> Incident:
    main = analyses[0] if analyses and analyses[0].has_an_outcome else None
    findings, unexplained, unused = _gathered(analyses, main, nodes.all)
    findings = [_with_the_scheduler(with_action(finding), log_index) for finding in findings]
    notes = [
        *(analyses[0].notes if analyses else ()),
        *(summary.remarks(main) if main else ()),
        *(_on_earlier_attempts(main, log_index.settings, log_index.hosts) if main else ()),
        *_on_other_jobs(analyses),
        *_on_unused(unused, analyses),
        *_on_the_rest(findings[_MAX_FINDINGS:]),
        *_capped(nodes.notes, "such notes on the kernel logs"),
    ]
    return Incident(
        tuple(findings[:_MAX_FINDINGS]),
        distinct(unexplained)[:10],
        tuple(notes),
        summary.sentence(main, findings[0] if findings else None),
        summary.timeline(main) if main else (),
        summary.members(analyses[0]) if analyses else (),
        ending=main.ending if main and (not findings or main.unexplained) else None,
    )


def _gathered(
    analyses: list[JobAnalysis], main: JobAnalysis | None, reports: list[NodeReport]
) -> tuple[list[Finding], list[Evidence], list[NodeReport]]:
    """The findings, the unexplained lines, and the reports on nodes that are left for the notes."""
    used = {id(report) for analysis in analyses for report in analysis.used}
    unused = [report for report in reports if id(report) not in used]
    # An older job's finding would stand above a later job's failure that has none, so it is only noted.
    shown = analyses if not main or main.findings else analyses[:1]
    findings = [finding for analysis in shown for finding in analysis.findings[: None if analysis is main else 1]]
    unexplained = [line for analysis in shown for line in analysis.unexplained]
    if main or any(analysis.job.worked for analysis in analyses):
        return findings, unexplained, unused
    findings += sure_first(one_for_each_gpu([one.finding for one in reversed(unused) if one.finding])[::-1])
    return findings, unexplained + [one.evidence for one in unused if one.finding is None], []


def _jobs(log_index: LogIndex, recordings: Sequence[Recording]) -> list[Job]:
    groups = jobs_in([log for log in log_index.logs if log.of_a_job])
    dumps: list[list[Recording]] = [[] for _ in groups]
    for one_set in sets_of(recordings):
        free = [index for index, logs in enumerate(groups) if logs and not dumps[index]]
        nearness = {i: shared_length(groups[i][0].extent.origin.source, one_set[0].source) for i in free}
        if free:
            dumps[max(free, key=nearness.__getitem__)] = one_set
        else:
            groups.append([])
            dumps.append(one_set)
    jobs = [Job(logs, log_index.hosts, own) for logs, own in zip(groups, dumps, strict=True)]
    # A file that says nothing, and fits no job, is no job of its own.
    return [job for job in jobs if job.recordings or job.ranks or job.speakers.facts or job.outcomes.of] or jobs


def _settings_of(job: Job, jobs: list[Job], log_index: LogIndex) -> list[Setting]:
    """Another job may have run on another machine, or in another environment."""
    foreign = {number for other in jobs if other is not job for number in other.log_numbers}
    return [setting for setting in log_index.settings if setting.origin.log not in foreign]


def _latest_failure_first(analyses: list[JobAnalysis]) -> list[JobAnalysis]:
    failed = [one for one in analyses if one.findings or one.unexplained or one.culprits]
    others = [one for one in analyses if one not in failed]
    failed.sort(key=lambda one: (not one.findings, not one.unexplained, -len(one.job.ranks)))
    others.sort(key=lambda one: (not one.has_an_outcome, -len(one.job.ranks)))
    failed = _latest_first(failed)
    if not _are_reruns(failed):  # then none outdates another
        failed.sort(key=lambda one: not one.findings)
    return [*failed, *_latest_first(others)]


def _are_reruns(analyses: list[JobAnalysis]) -> bool:
    """Of one program, under like names. A node's fault stays, whatever ran later."""
    names = {re.sub(r"\d+", "", log.name.stem) for one in analyses for log in one.job.logs[:1]}
    raised = (traceback for one in analyses for traceback in one.job.all(Traceback) if not is_launcher(traceback))
    of_a_node = any(layer_of(finding.cause) == "node" for one in analyses for finding in one.findings[:1])
    return len(names) < 2 and len(set(map(entry_point, raised)) - {None}) < 2 and not of_a_node


def _latest_first(analyses: list[JobAnalysis]) -> list[JobAnalysis]:
    """By the best clock that they all have: times in the logs, Slurm's job ids, dates in names, or file times."""
    jobs = [analysis.job for analysis in analyses]
    base = next((job.ended for job in jobs if job.ended), None)
    by_stamp = [job.ended.since(base) if base and job.ended else None for job in jobs]
    by_id, by_name, by_file = (list(map(clock, jobs)) for clock in (_slurm_id, _date_in_its_name, _last_modified))
    for times, copied_within in ((by_stamp, 0), (by_id, 0), (by_name, 0), (by_file, _COPIED_WITHIN)):
        known = [time for time in times if time is not None]
        if len(known) == len(jobs) > 1 and max(known) - min(known) > copied_within:
            return [analyses[at] for at in sorted(range(len(jobs)), key=lambda at: -known[at])]
    return sorted(
        analyses, key=lambda one: (not one.findings, -one.job.ended.since(base) if base and one.job.ended else 1 << 40)
    )


def _slurm_id(job: Job) -> int | None:
    return max((int(log.name.job.partition("_")[0]) for log in job.logs if log.name.job), default=None)


def _date_in_its_name(job: Job) -> int | None:
    date = _DATE_IN_A_NAME.search(job.logs[0].name.path) if job.logs else None
    return int(re.sub(r"\D", "", date[0]).ljust(14, "0")) if date else None


def _last_modified(job: Job) -> float | None:
    return max((log.extent.modified for log in job.logs if log.extent.modified), default=None)


def _with_the_scheduler(finding: Finding, log_index: LogIndex) -> Finding:
    of_the_node = layer_of(finding.cause) == "node" and finding.action is not Action.RETRY
    in_doubt = has_trait(finding.cause, Trait.SEEN_BY_VICTIMS)
    if not finding.host or not (of_the_node or in_doubt or finding.cause is Cause.NODE_LOST):
        return finding
    known = [Scheduler(name) for name in sorted(log_index.schedulers)]
    if not known and (in_doubt or len({log.host for log in log_index.logs} - {None}) < 2):
        return finding
    steps: list[Step] = []
    for scheduler in known or (Scheduler.SLURM, Scheduler.KUBERNETES):
        own = isolating_steps(scheduler, [finding.host], str(finding.cause), log_index.hosts.ray_ids())
        lead = "" if known else f"Under {scheduler.value.capitalize()}: "
        steps += [replace(step, text=lead + step.text) for step in (own if known else own[:1])]
    if in_doubt or finding.confidence is Confidence.POSSIBLE:
        steps[0] = replace(steps[0], text=f"If the node is at fault: {steps[0].text}")
        return replace(finding, fix=(*finding.fix, *steps))
    return replace(finding, fix=(*steps, *finding.fix))


def _outcome(analysis: JobAnalysis) -> str:
    if analysis.findings:
        first = analysis.findings[0]
        where = [named(first.ranks)] if first.ranks else []
        return " on ".join([f"failed with {first.cause}", *where, *([first.host] if first.host else [])])
    if analysis.culprits:
        return f"failed when {summary.deeds(analysis.culprits)}"
    if analysis.unexplained:
        return "failed with an error that is no known GPU failure"
    return (
        "was stopped" if analysis.job.outcomes.stopped else "finished" if analysis.job.finished else "shows no failure"
    )


def _title(job: Job) -> str:
    sources = [log.extent.origin.source for log in job.logs] or [one.source for one in job.recordings]
    return sources[0] + (f" and {len(sources) - 1:,} more" if sources[1:] else "")


def _on_other_jobs(analyses: list[JobAnalysis]) -> Iterator[str]:
    others = [analysis for analysis in analyses[1:] if analysis.has_an_outcome or analysis.job.has_peers]
    if others:
        yield f"These files are of {len(others) + 1} jobs. The first answer is for that in {_title(analyses[0].job)}."
    yield from _capped([f"The job in {_title(one.job)} {_outcome(one)}." for one in others], "jobs")


def _on_earlier_attempts(main: JobAnalysis, settings: Sequence[Setting], hosts: Hosts) -> Iterator[str]:
    if main.job.earlier:
        before = JobAnalysis(Job(main.job.earlier, hosts), hosts, settings, (), diagnose)
        yield f"The job was restarted, and this answer is for its last attempt. The one before {_outcome(before)}."


def _on_unused(reports: list[NodeReport], analyses: list[JobAnalysis]) -> list[str]:
    objections = {id(one.report): one.objection or one.doubt for one in analyses[0].relevances} if analyses else {}
    notes = []
    for report in sorted(reports, key=lambda report: report.kind.value):
        why = objections.get(id(report))
        line = f"{report.evidence.source}:{report.evidence.line}" if report.evidence.line else report.evidence.source
        still = " Look at that node all the same." if report.kind is Kind.BROKEN else ""
        what = f"On {report.host or 'a node'}, {report.summary}"
        what = capitalised(report.summary) if report.of_the_scheduler else what
        notes.append(f"{what} ({line}). It does not explain how this job ended{f': {why}' if why else ''}.{still}")
    return _capped(notes, "such reports on nodes")


def _on_the_rest(findings: list[Finding]) -> Iterator[str]:
    if findings:
        hosts = folded(finding.host for finding in findings if finding.host)
        yield f"{counted(len(findings), 'more finding')} left out" + (f", on {hosts}." if hosts else ".")


def _capped(notes: list[str], what: str) -> list[str]:
    more = len(notes) - _MAX_OF_A_KIND
    return notes[:_MAX_OF_A_KIND] + ([f"There are {more:,} more {what}."] if more > 0 else [])
