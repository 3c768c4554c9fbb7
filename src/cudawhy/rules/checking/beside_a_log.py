"""Joins what a job's log shows with what a snapshot of its machine shows."""

from collections.abc import Sequence
from dataclasses import replace

from cudawhy.knowledge.causes import LAYER
from cudawhy.knowledge.libraries import file_name
from cudawhy.model.cause import Cause
from cudawhy.model.checkup import Checkup
from cudawhy.model.diagnosis import Confidence, Diagnosis, Finding
from cudawhy.model.facts import Fact, Setting, Signal, Traceback
from cudawhy.rules.case import Case, distinct
from cudawhy.rules.ranking import with_node_faults

_MAX_NOTES, _MAX_EVIDENCE = 5, 8
# Only the kernel that is launched, or the module that is imported, fails in these ways.
_OF_ONE_ADD_ON = (Cause.EXTENSION_ARCH_MISMATCH, Cause.EXTENSION_ABI_MISMATCH, Cause.TOOLKIT_MISMATCH)


def beside_a_log(diagnosis: Diagnosis, facts: Sequence[Fact], checkups: Sequence[Checkup]) -> Diagnosis:
    """The log says what ended this job. The snapshot's findings count where they can explain that."""
    standing = [finding for checkup in checkups for finding in checkup.findings]
    runs = Case([fact for fact in facts if not isinstance(fact, Setting)]).runs.values()
    findings, unexplained = list(diagnosis.findings), diagnosis.unexplained
    node = [finding for finding in standing if LAYER[finding.cause] == "node"]
    installed = [finding for finding in standing if finding not in node]
    used: list[Finding] = []
    if findings:
        first = findings[0]
        direct = first.confidence is Confidence.CERTAIN or LAYER[first.cause] == "program"
        if match := _explaining(findings, installed, _words(facts)):
            used, findings = [match], [_confirmed(match, findings)]
        findings = with_node_faults(findings, node, direct) if not match else [*findings, *node]
        findings = [
            _with_the_error(one, first) if one in node and first not in findings and one is findings[0] else one
            for one in findings
        ]
        used += node
    elif unexplained or not any(run.crash or run.stopped or run.worked for run in runs):
        used = findings = [*node, *installed]
    others = [f"The snapshot also shows {one.cause}: {one.summary}." for one in standing if one not in used]
    return Diagnosis(tuple(findings), unexplained, (*diagnosis.notes, *others[:_MAX_NOTES]))


def _words(facts: Sequence[Fact]) -> str:
    frames = (frame for fact in facts if isinstance(fact, Traceback) for frame in fact.frames)
    lines = (fact.origin.text for fact in facts if isinstance(fact, Signal | Traceback))
    return " ".join([*(f"{frame.file} {frame.code}" for frame in frames), *lines])


def _explaining(suspects: Sequence[Finding], installed: Sequence[Finding], words: str) -> Finding | None:
    causes = {finding.cause for finding in suspects}
    if suspects[0].confidence is Confidence.CERTAIN:
        causes = {suspects[0].cause}
    matches = [finding for finding in installed if finding.cause in causes]
    return max(
        matches, key=lambda finding: (finding.cause not in _OF_ONE_ADD_ON, _named_in(finding, words)), default=None
    )


def _named_in(finding: Finding, words: str) -> int:
    """Of several broken extensions, the one whose name or folder the traceback has."""
    path = finding.evidence[0].source if finding.evidence else ""
    folder = file_name(path[: -len(file_name(path)) - 1])
    return sum(len(name) > 2 and name in words for name in (file_name(path).partition(".")[0], folder))


def _confirmed(standing: Finding, suspects: Sequence[Finding]) -> Finding:
    own = next(finding for finding in suspects if finding.cause is standing.cause)
    sure = Confidence.CERTAIN in (own.confidence, standing.confidence)
    joined = _with_the_error(standing, suspects[0])
    return replace(joined, confidence=Confidence.CERTAIN, next=None) if sure else joined


def _with_the_error(standing: Finding, error: Finding) -> Finding:
    evidence = distinct([*error.evidence[:2], *standing.evidence])[:_MAX_EVIDENCE]
    return replace(standing, evidence=evidence, location=error.location, rank=error.rank, ranks=error.ranks)
