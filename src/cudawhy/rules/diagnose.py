"""Runs the rules in their order of precedence: a fault wins over its symptoms, and those over its victims."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cudawhy.knowledge.causes import LAYER
from cudawhy.knowledge.codes import error_codes
from cudawhy.knowledge.messages import MESSAGES
from cudawhy.knowledge.messages.entry import Role
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Diagnosis, Evidence, Finding
from cudawhy.model.facts import Event, Fact, Level, Signal, Topic
from cudawhy.rules import (
    architecture,
    assertions,
    building,
    legacy,
    loader,
    math_libraries,
    memory,
    missing_wheels,
    visibility,
)
from cudawhy.rules.case import JOINS, Case, as_evidence, distinct
from cudawhy.rules.consequences import with_consequences
from cudawhy.rules.endings import Ending, ending_of
from cudawhy.rules.environment import backdrop_of
from cudawhy.rules.guard_advice import with_the_guard
from cudawhy.rules.job_commands import placeholders, worded
from cudawhy.rules.notes import notes_on
from cudawhy.rules.raisers import raiser_of, speaks_of_the_gpu
from cudawhy.rules.ranking import at_most_likely, one_for_each_gpu, sure_first, with_node_faults, without_repeats
from cudawhy.rules.timeline import is_aftermath, is_error, role_of
from cudawhy.rules.xids import read_xids

# Importing these registers their joins.
JOIN_MODULES = (architecture, assertions, building, legacy, loader, math_libraries, memory, missing_wheels, visibility)

_MAX_FINDINGS = 8
_MAX_UNEXPLAINED = 10
# These say more about a victim's trouble than a timeout or NCCL's own wrapper does.
_VICTIMS_BY_WORTH = (
    "connect-failed",
    "collective-timeout",
    "nccl-usage",
    "store-timeout",
    "peer-gone",
    "nccl-system",
    "nccl-cuda",
)


def diagnose(facts: Sequence[Fact], notes: Iterable[str] = ()) -> Diagnosis:
    case = Case(facts)
    xids = read_xids(case)
    faults = _explain(case, Role.FAULT, Level.ERROR)
    node = one_for_each_gpu(sure_first([*xids.faults, *_explain(case, Role.STATE)]))
    findings = with_node_faults(faults or _without_a_fault(case, xids.suspicions), node, direct=bool(faults))
    findings = without_repeats(findings)[:_MAX_FINDINGS]
    if findings:
        findings[0] = with_the_guard(with_consequences(findings[0], case), case)
    unexplained = [*xids.unexplained, *_unknown_codes(case, findings)]
    ending = None if _account_for_the_end(findings, case) else ending_of(case)
    if ending and (ending.unexplained or not (findings or unexplained)):
        unexplained = _with_the_ending(unexplained, ending)
    else:
        ending = None
    passed_over = [
        f"The kernel log also shows that {suspicion.summary}."
        for suspicion in xids.suspicions[:1]
        if suspicion.cause not in {finding.cause for finding in findings}
    ]
    all_notes = [*notes, *xids.notes[:5], *passed_over, *notes_on(case, bool(findings or unexplained), ending)]
    diagnosis = Diagnosis(
        tuple(findings),
        distinct(unexplained)[:_MAX_UNEXPLAINED],
        tuple(dict.fromkeys(all_notes)),
        ending=ending and ending.headline,
        backdrop=backdrop_of(case.setup),
    )
    return worded(diagnosis, case.setup, placeholders(case.setup, case.script))


def _account_for_the_end(findings: list[Finding], case: Case) -> bool:
    """Findings that rest on warnings and versions alone leave open what ended the job."""
    if not findings:
        return False
    cause = findings[0].cause
    return LAYER[cause] in ("node", "cluster") or cause is Cause.KERNEL_MEMORY_FAULT or any(map(is_error, case.signals))


def _with_the_ending(unexplained: list[Evidence], ending: Ending) -> list[Evidence]:
    """A line with an error code keeps that code's meaning."""
    meanings = {(one.source, one.line): one.remark for one in unexplained if one.remark}
    own = [
        replace(one, remark=f"{one.remark} {meanings.get((one.source, one.line), '')}".rstrip())
        for one in ending.unexplained
    ]
    cited = {(one.source, one.line) for one in own}
    return own + [one for one in unexplained if (one.source, one.line) not in cited]


def _explain(case: Case, role: Role, level: Level | None = None) -> list[Finding]:
    """The findings for every live message of one role, in the order of their first lines."""
    groups: dict[tuple[str, str | None, str | None], list[Signal]] = {}
    for signal in case.signals:
        if signal.key in MESSAGES and role_of(signal) is role and level in (None, signal.level):
            place = (signal.origin.host, signal.gpu) if role is Role.STATE else (None, None)
            groups.setdefault((signal.key, *place), []).append(signal)
    ordered = list(groups.values())
    if role is Role.VICTIM:
        ordered.sort(key=lambda group: (*_VICTIMS_BY_WORTH, group[0].key).index(group[0].key))
    elif role is Role.FAULT:
        # A kernel's assertion may be printed after the exception that it caused. A raised error outranks a printed one.
        ordered.sort(key=lambda group: (not MESSAGES[group[0].key].sticky, not any(s.traceback for s in group)))
    elif role is Role.SYMPTOM:
        ordered.sort(key=lambda group: not MESSAGES[group[0].key].sticky)
    findings = []
    for signals in ordered:
        join = JOINS.get(signals[0].key)
        found = join(signals, case) if join else None
        found = case.as_catalogued(signals) if found is None else found
        if role is not Role.STATE and all(_may_be_survived(signal, case) for signal in signals):
            found = [at_most_likely(finding) for finding in found]
        if any(signals[0] is one for one in case.runs[signals[0].origin.log].on_the_cpu):
            found[:1] = [replace(one, summary=f"{one.summary}, so the job had only the CPU") for one in found[:1]]
        findings += found
    return findings


def _may_be_survived(signal: Signal, case: Case) -> bool:
    """What follows a fatal traceback may be buffered output, but it may as well show that the error was caught."""
    run = case.runs[signal.origin.log]
    if MESSAGES[signal.key].sticky or signal.key == "oom-killer":
        return False
    if run.goes_on or any(signal is one for one in run.on_the_cpu):
        return run.goes_on or not run.tracebacks
    return run.outlived(signal.origin) and not run.failures(Event.FAILED_EXIT)


def _without_a_fault(case: Case, suspicions: list[Finding]) -> list[Finding]:
    """No error names its cause. In order: warnings that disable the GPU, symptoms, victims, and versions."""
    ended_otherwise = any(run.crash and run.crash.frames for run in case.runs.values())
    stopped = any(run.stopped for run in case.runs.values())
    symptoms = _explain(case, Role.SYMPTOM, Level.ERROR)
    if ended_otherwise or stopped or case.having("child-failed"):  # launchers and schedulers kill what is left of a job
        symptoms = [finding for finding in symptoms if finding.cause is not Cause.HOST_OUT_OF_MEMORY]
    warned = [*_explain(case, Role.FAULT, Level.WARNING), *_explain(case, Role.SYMPTOM, Level.WARNING)]
    for role in (Role.FAULT, Role.SYMPTOM):  # a message that is handled and yet live says that the CPU took over
        warned += _explain(case, role, Level.HANDLED)
    if any(run.tracebacks for run in case.runs.values()) and not symptoms and not case.having("card-not-in-build"):
        warned = [at_most_likely(finding) for finding in warned]
    crashes = [run.crash for run in case.runs.values() if run.crash]
    if ended_otherwise and not symptoms and not any(map(speaks_of_the_gpu, crashes)):
        warned = warned if any(run.on_the_cpu for run in case.runs.values()) and any(map(raiser_of, crashes)) else []
    if found := sure_first([*warned, *symptoms, *suspicions]):
        return found
    if crashes:
        return []
    timed_out = not all(map(is_aftermath, case.having("collective-timeout")))
    victims = _explain(case, Role.VICTIM) if not stopped or timed_out else []
    if victims:  # of an unknown error, if there is one, which is then shown as unexplained
        return [] if any(signal.key not in MESSAGES for signal in case.signals) else victims
    worked = any(run.worked for run in case.runs.values())
    if unavailable := case.having("reports-no-cuda"):
        as_expected = case.having("gpu-in-use") or (worked and case.setup.mentions("macOS"))
        return [] if as_expected else visibility.no_gpu_in_sight(unavailable, case) or []
    if stopped or worked:
        return []
    findings = [finding for one in case.each_machine() if (finding := _from_versions_alone(one))]
    # A CPU build is worth telling of in a report of versions, but it makes no job crash.
    return [one for one in findings if one.cause is not Cause.CPU_ONLY_BUILD or not ending_of(case)][:1]


def _from_versions_alone(case: Case) -> Finding | None:
    setup = case.setup
    if setup.cpu_build and setup.all(Topic.TORCH) and not setup.mentions("macOS"):
        return at_most_likely(visibility.without_cuda([], case))
    if setup.torch_name and not (setup.released_name or setup.all(Topic.TORCH_ARCHS)):
        return None  # a nightly, vendor or source build, which versions alone never condemn
    return architecture.card_outside_build(case, []) or visibility.driver_older_than_build(case, [])


def _unknown_codes(case: Case, findings: list[Finding]) -> Iterable[Evidence]:
    if findings and findings[0].confidence is not Confidence.POSSIBLE:
        return
    for signal in case.signals:
        if signal.key not in MESSAGES:
            code = error_codes().get(signal.values.get("code", ""))
            yield as_evidence(
                signal.origin, f"{code.name}: {code.meaning}. {code.next}" if code else None, signal.repeats
            )
        elif signal.key in ("other-assertion", "dcgm-failure") and not findings:
            yield as_evidence(signal.origin, MESSAGES[signal.key].summary, signal.repeats)
