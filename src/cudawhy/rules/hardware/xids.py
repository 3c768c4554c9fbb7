"""Xids: the earliest serious one on a GPU explains the later ones, on that host and until it reboots."""

from dataclasses import dataclass, field, replace

from cudawhy.engine.context import Context, as_evidence, distinct
from cudawhy.engine.last_run import rebooted_since
from cudawhy.engine.registry import MESSAGES, Stage, explains, rule
from cudawhy.model.diagnosis import Action, Cause, Confidence, Evidence, Finding, certain_if
from cudawhy.model.facts import Signal, Xid
from cudawhy.model.results import Note, Result
from cudawhy.model.steps import OperateNode, Rerun
from cudawhy.tables.codes import XidCode, xid_codes, xid_name
from cudawhy.tables.nvml import recovery_message

_OFTEN = 10
_REMAP_FAILED = 64
# When one NVLink fails, every GPU that was sending over it logs one of these. Only the line says whether it is fatal.
_OF_LINK_TRAFFIC = (144, 145, 146)
LOOK_ELSEWHERE = "Pass the kernel logs of the other nodes in this NVLink domain: a Fatal Xid there names the link."


@dataclass
class XidReport:
    faults: list[Finding] = field(default_factory=list)  # of the node
    suspicions: list[Finding] = field(default_factory=list)  # of the program, which its own log says more about
    bystanders: list[Finding] = field(default_factory=list)  # healthy GPUs, whose work a fault elsewhere ended
    unexplained: list[Evidence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _name(xid: Xid) -> str:
    return xid_name(xid.kind, xid.caused_by or xid.code)


def meaning_of(xid: Xid) -> XidCode | None:
    """The table's row, as the line's own word on its severity changes it."""
    code = xid_codes().get((xid.kind, xid.caused_by or xid.code))
    if xid.kind == "sxid" and xid.severity == "fatal":
        code = code or XidCode("", None, None, "a fatal NVSwitch error", "")
        return code._replace(role="fatal", cause=Cause.NVLINK_FAILURE)
    if code and xid.severity == "nonfatal":
        return code._replace(role="harmless", cause=None)
    if code and xid.severity == "fatal" and (code.action is Action.RETRY or not code.cause):
        return code._replace(role="fatal", cause=code.cause or Cause.GPU_NEEDS_RESET, action=None, next="")
    return code


def may_be_an_echo(xid: Xid) -> bool:
    """A healthy GPU logs this when a link or a GPU that it talks to fails."""
    if xid.recovery:
        return recovery_message(xid.recovery) == "needs-drain"
    if (xid.caused_by or xid.code) in _OF_LINK_TRAFFIC:
        return xid.severity != "fatal"
    code = meaning_of(xid)
    return code is not None and code.role in ("harmless", "follows")


@rule(Stage.XIDS, Xid)
def xids_by_gpu(context: Context) -> list[Result]:
    report = read_xids(context)
    return [*report.faults, *report.suspicions, *report.unexplained, *map(Note, report.notes)]


def read_xids(context: Context) -> XidReport:
    report = XidReport()
    by_gpu: dict[tuple[str | None, int, str | None], list[Xid]] = {}
    for xid in context.xids:
        if rebooted_since(xid.origin, context.boots):
            report.notes.append(
                f"{_name(xid)} in {xid.origin.source} is from before the last reboot, so it explains nothing since."
            )
        else:
            by_gpu.setdefault((xid.origin.host, xid.origin.log, xid.gpu), []).append(xid)
    echoes: list[Finding] = []
    for xids in by_gpu.values():
        events = _with_inherited_severity([xid for xid in xids if not xid.recovery])
        faults = _judge(context, events, report, alone=len(by_gpu) == 1) + _last_request(context, xids, report)
        (echoes if all(map(may_be_an_echo, xids)) else report.faults).extend(faults)
    if report.faults:
        report.notes += [
            f"GPU {one.gpu} seems only to have noticed another GPU's fault: {one.summary}." for one in echoes[:1]
        ]
    else:
        report.notes += [f"On GPU {one.gpu}, {one.summary}. {LOOK_ELSEWHERE}" for one in report.bystanders[:1]]
        report.faults = echoes
    return report


def _with_inherited_severity(xids: list[Xid]) -> list[Xid]:
    """Xid 45 names the code that caused it, but not how grave that was. Its own GPU's line for that code does."""
    gravest = {xid.code: xid.severity for xid in sorted(xids, key=lambda xid: xid.severity == "fatal")}
    return [replace(xid, severity=gravest.get(xid.caused_by)) if xid.caused_by else xid for xid in xids]


def _judge(context: Context, xids: list[Xid], report: XidReport, alone: bool) -> list[Finding]:
    """The fault that one GPU's Xids show. Anything less goes into the report."""
    known = [(xid, code) for xid in xids if (code := meaning_of(xid)) and code.cause]
    if serious := [(xid, code) for xid, code in known if code.role != "program"]:
        return [_fault(context, serious, xids)]
    if ended := next((xid for xid in xids if xid.caused_by in _OF_LINK_TRAFFIC), None):
        report.bystanders.append(_bystander(context, ended, xids))
    elif known:
        report.suspicions.append(_suspicion(context, *known[0], xids, alone))
    else:
        _without_a_cause(xids, report)
    return []


def _fault(context: Context, serious: list[tuple[Xid, XidCode]], xids: list[Xid]) -> Finding:
    """The earliest that calls for a repair, and of those the earliest that names the broken part."""

    def weakness(xid: Xid, code: XidCode) -> tuple[bool, ...]:
        vague = code.cause is Cause.GPU_NEEDS_RESET
        return code.action is Action.RETRY, may_be_an_echo(xid), code.role != "fatal", vague

    first, code = min(serious, key=lambda pair: weakness(*pair))
    rivals = {other.cause for xid, other in serious if weakness(xid, other) == weakness(first, code)}
    sure = len(rivals) == 1 and code.role == "fatal" and not may_be_an_echo(first)
    finding = _finding(context, first, code, xids, certain_if(sure))
    if code.action is None:
        past_repair = code.cause is Cause.GPU_MEMORY_FAILURE and any(xid.code == _REMAP_FAILED for xid in xids)
        return replace(finding, action=Action.REPLACE if past_repair else None)
    fix = MESSAGES["needs-reboot"].fix if code.action is Action.REBOOT else [OperateNode(code.next)]
    return replace(finding, fix=tuple(fix), action=code.action)


def _last_request(context: Context, xids: list[Xid], report: XidReport) -> list[Finding]:
    """Xid 154 logs each change of the recovery that the driver asks for, also back to none."""
    last = next((xid for xid in reversed(xids) if xid.recovery), None)
    if last is None or last.recovery is None:
        return []
    name = _name(last)
    if key := recovery_message(last.recovery):
        finding = context.as_catalogued([Signal(last.origin, key, gpu=last.gpu)])[0]
        return [replace(finding, summary=f"{finding.summary} ({name})")]
    report.notes.append(f"The driver no longer asks for any recovery of GPU {last.gpu} ({name}).")
    return []


def _bystander(context: Context, ended: Xid, xids: list[Xid]) -> Finding:
    meaning = "an NVLink error that is not fatal to this GPU ended the program, as a fault on another node does"
    fix = (Rerun("Restart the job, once the broken link is found. This GPU needs no reset."),)
    code = XidCode("harmless", Cause.NVLINK_FAILURE, Action.RETRY, meaning, LOOK_ELSEWHERE)
    first = next(xid for xid in xids if xid.code == ended.caused_by)
    return replace(_finding(context, first, code, xids, Confidence.LIKELY), fix=fix, action=code.action)


@explains("nvlink-error")
def link_failed_elsewhere(signals: list[Signal], context: Context) -> list[Finding] | None:
    report = read_xids(context)
    if report.faults or not report.bystanders:
        return None
    (own,), bystander = context.as_catalogued(signals), report.bystanders[0]
    evidence = distinct([*own.evidence, *bystander.evidence])
    return [replace(bystander, evidence=evidence, location=own.location, rank=own.rank, ranks=own.ranks)]


def _finding(context: Context, first: Xid, code: XidCode, xids: list[Xid], confidence: Confidence) -> Finding:
    assert code.cause
    by_code: dict[tuple[int, str | None], list[Xid]] = {(first.code, first.severity): []}
    for xid in xids:
        by_code.setdefault((xid.code, xid.severity), []).append(xid)
    evidence = [
        as_evidence(same[0].origin, _follows(same[0], first), sum(xid.repeats + 1 for xid in same) - 1)
        for same in list(by_code.values())[:3]
    ]
    next_step = None if confidence is Confidence.CERTAIN else code.next
    finding = context.finding(code.cause, confidence, f"{code.meaning} ({_name(first)})", (), evidence, None, next_step)
    return replace(finding, host=first.origin.host, gpu=first.gpu)


def _follows(xid: Xid, first: Xid) -> str | None:
    if xid.origin.position <= first.origin.position:
        return None
    code = meaning_of(xid)
    advice = code.next if code and code.role == "fatal" and code.action is not Action.RETRY else ""
    return f"follows from the first. {advice}" if advice else "follows from the first"


def _suspicion(context: Context, first: Xid, code: XidCode, xids: list[Xid], alone: bool) -> Finding:
    finding = _finding(context, first, code, xids, Confidence.LIKELY)
    if alone and sum(xid.repeats + 1 for xid in xids) >= _OFTEN:
        test = "Run the job on another: if it passes there, test this one with `dcgmi diag -r 3`."
        return replace(finding, next=f"It recurs on this one GPU. {test}")
    return finding


def _without_a_cause(xids: list[Xid], report: XidReport) -> None:
    for xid in {xid.code: xid for xid in reversed(xids)}.values():
        code = meaning_of(xid)
        if code is None:
            report.unexplained.append(
                as_evidence(xid.origin, "This code is not in cudawhy's table. Look it up in NVIDIA's Xid catalogue.")
            )
        elif code.role in ("harmless", "follows"):
            report.notes.append(f"{_name(xid)} is no failure by itself: {code.meaning}. {code.next}")
        else:
            report.unexplained.append(as_evidence(xid.origin, f"{_name(xid)}: {code.meaning}. {code.next}"))
