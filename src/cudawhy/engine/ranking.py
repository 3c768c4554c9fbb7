"""Orders and folds findings, and weighs a node's faults against a job's errors."""

from collections.abc import Sequence
from dataclasses import replace

from cudawhy.engine.actions import is_for_the_whole_node, with_a_reboot, with_action
from cudawhy.engine.context import joined
from cudawhy.engine.registry import Trait, has_trait, layer_of
from cudawhy.model.diagnosis import Action, Cause, Confidence, Finding

_MAX_EVIDENCE = 6
_SURENESS = {Confidence.CERTAIN: 0, Confidence.LIKELY: 1, Confidence.POSSIBLE: 2}


def at_most_likely(finding: Finding) -> Finding:
    return replace(finding, confidence=Confidence.LIKELY) if finding.confidence is Confidence.CERTAIN else finding


def sure_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _SURENESS[finding.confidence])


def one_for_each_gpu(findings: list[Finding]) -> list[Finding]:
    """A broken GPU trips many checks. The surest and earliest names the cause, and the others are its evidence."""
    kept: list[Finding] = []
    for finding in findings:
        index = next((i for i, other in enumerate(kept) if _are_one_fault(other, finding)), None)
        if index is None or finding.confidence is Confidence.POSSIBLE:
            kept.append(finding)
        else:
            known = kept[index]
            kept[index] = _merged(finding, known) if _says_more(finding, known) else _merged(known, finding)
    return kept


def _are_one_fault(one: Finding, other: Finding) -> bool:
    if _may_be_same_gpu(one, other):
        return True
    follows = any(
        is_for_the_whole_node(request)
        and (request.action is fault.action or (request.action is not Action.FIX_SETUP and _is_damage(fault)))
        for request, fault in ((one, other), (other, one))
    )
    return follows and _may_be_same_host(one.host, other.host)


def _is_damage(finding: Finding) -> bool:
    return has_trait(finding.cause, Trait.DAMAGED_GPU)


def _says_more(new: Finding, known: Finding) -> bool:
    if new.action is Action.RETRY or has_trait(new.cause, Trait.SLOWS_ONLY):
        return False
    if known.action is Action.RETRY:  # a contained error is counted like any other, so a count alone adds nothing
        return new.cause is not known.cause or new.confidence is Confidence.CERTAIN
    if known.cause is Cause.GPU_NEEDS_RESET:
        return _is_damage(new) and not is_for_the_whole_node(new)
    if known.cause is new.cause:
        return new.action is Action.REPLACE and known.action is not Action.REPLACE
    vague = Trait.UNSPECIFIC | Trait.SLOWS_ONLY
    return has_trait(known.cause, vague) and not has_trait(new.cause, vague) and known.confidence is new.confidence


def _merged(first: Finding, second: Finding) -> Finding:
    gpu = first.gpu or (None if is_for_the_whole_node(second) else second.gpu)
    if is_for_the_whole_node(first) and first.gpu != second.gpu:
        gpu = None
    if second.action is Action.REBOOT and with_action(first).action is Action.RESET:
        first = with_a_reboot(first)
    return replace(joined(first, second.evidence, _MAX_EVIDENCE), gpu=gpu, host=first.host or second.host)


def _may_be_same_gpu(one: Finding, other: Finding) -> bool:
    """A PCI address and an index of nvidia-smi's cannot be compared."""
    differ = one.gpu and other.gpu and one.gpu != other.gpu and (":" in one.gpu) == (":" in other.gpu)
    return _may_be_same_host(one.host, other.host) and not differ


def can_explain(fault: Finding, failure: Sequence[Finding], dated: bool = True) -> bool:
    """Whether a node's fault can be why a job failed so. `failure` has the readings of the job's error, best first.

    A fault that is not `dated` is a state that a snapshot shows, which may be older or younger than the job.
    """
    first = failure[0]
    the_jobs_own = first.cause is Cause.HOST_OUT_OF_MEMORY or has_trait(first.cause, Trait.MIMICS_DAMAGED_GPU)
    if (the_jobs_own and first.confidence is Confidence.CERTAIN) or has_trait(fault.cause, Trait.SLOWS_ONLY):
        return False
    if has_trait(first.cause, Trait.MIMICS_LOST_GPU):
        return dated or has_trait(fault.cause, Trait.REMOVES_GPU)
    if dated and (first.confidence is Confidence.POSSIBLE or has_trait(first.cause, Trait.MIMICS_DAMAGED_GPU)):
        return True
    return any(layer_of(one.cause) in ("node", "cluster") for one in failure)


def with_node_faults(job: list[Finding], node: list[Finding], dated: bool = True) -> list[Finding]:
    """A broken node explains vague errors on that host, and any rank's timeouts. It explains no plain bug."""
    if not job:
        return node
    first, anywhere = job[0], layer_of(job[0].cause) == "cluster"
    here = (fault for fault in node if anywhere or _may_be_same_host(fault.host, first.host))
    fault = next((fault for fault in here if can_explain(fault, job, dated)), None)
    proven = first.confidence is Confidence.CERTAIN
    if fault is None or (proven and fault.confidence is not Confidence.CERTAIN):
        return job + node
    culprit = replace(fault, host=fault.host or first.host)
    return [culprit, *(other for other in node if other is not fault), *(job if proven else [])]


def _may_be_same_host(one: str | None, other: str | None) -> bool:
    """A name and an address cannot be compared."""
    if not one or not other or one[0].isdigit() != other[0].isdigit():
        return True
    return one == other if one[0].isdigit() else one.split(".")[0] == other.split(".")[0]


def without_repeats(findings: list[Finding]) -> list[Finding]:
    """One finding for each cause, and for a node's faults one for each GPU. Guesses yield to a certain answer."""
    merged: list[Finding] = []
    for finding in findings:
        for index, kept in enumerate(merged):
            apart = layer_of(kept.cause) == "node" and not _may_be_same_gpu(kept, finding)
            if kept.cause is finding.cause and not apart:
                if finding.confidence is not Confidence.POSSIBLE:
                    merged[index] = joined(kept, finding.evidence, _MAX_EVIDENCE)
                break
        else:
            merged.append(finding)
    if merged and merged[0].confidence is Confidence.CERTAIN:
        return [finding for finding in merged if finding.confidence is not Confidence.POSSIBLE]
    return merged[:1] + sure_first(merged[1:])
