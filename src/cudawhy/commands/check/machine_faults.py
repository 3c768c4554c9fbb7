"""Gathers what is wrong with the GPUs and the driver into one finding for each fault that this process would meet."""

from cudawhy.engine.actions import is_contained
from cudawhy.engine.context import joined
from cudawhy.engine.machine_view import MachineView
from cudawhy.engine.ranking import one_for_each_gpu, sure_first
from cudawhy.engine.registry import Trait, has_trait
from cudawhy.model.diagnosis import Finding
from cudawhy.model.results import Note, Result, findings_in
from cudawhy.rules.devices.hidden_gpus import VARIABLE, first_invalid

_RESTART = "Restart the job that it ended. The GPU is fit for use, and needs no reset."


def machine_faults(results: list[Result], view: MachineView) -> list[Result]:
    findings = _folded(findings_in(results), view)
    contained = list(filter(is_contained, findings))
    others = [finding for finding in findings if finding not in contained and _is_anothers(finding.gpu, view)]
    return [
        *_with_requests_folded([finding for finding in findings if finding not in (*others, *contained)]),
        *(Note(f"On {f'GPU {one.gpu}' if one.gpu else 'a GPU'}, {one.summary}. {_RESTART}") for one in contained),
        *(Note(f"GPU {one.gpu}, which this process does not use, has a fault: {one.summary}.") for one in others),
        *(result for result in results if not isinstance(result, Finding)),
    ]


def _with_requests_folded(findings: list[Finding]) -> list[Finding]:
    """A request for a reboot shows on every GPU, and is one fault."""
    on_a_gpu = one_for_each_gpu([finding for finding in findings if finding.gpu])
    return sure_first([*on_a_gpu, *(finding for finding in findings if not finding.gpu)])


def _is_anothers(address: str | None, view: MachineView) -> bool:
    """Only where this process has every GPU that it was meant to have."""
    if not address or not view.usable or len(view.usable) < view.expected or view.nvml.ending:
        return False
    ours = {gpu.address for gpu in view.usable} | {one.address for one in view.kernel.bus or () if one.kind != "gpu"}
    if VARIABLE in view.variables:
        return address not in ours and not (view.managed and first_invalid(view.variables[VARIABLE], view.managed))
    return view.fenced and address not in ours | {gpu.address for gpu in view.managed}


def _folded(findings: list[Finding], view: MachineView) -> list[Finding]:
    """That a GPU is gone becomes evidence for the finding that says why."""
    by_gpu: dict[str, list[Finding]] = {}
    for finding in sorted(sure_first(findings), key=lambda finding: has_trait(finding.cause, Trait.UNSPECIFIC)):
        by_gpu.setdefault(finding.gpu or "", []).append(finding)
    general = by_gpu.pop("", [])
    kept = [one_for_each_gpu(group)[0] for group in by_gpu.values()]
    usable = {gpu.address for gpu in view.usable}
    for finding in general:
        for index, other in enumerate(kept):
            harmless = has_trait(other.cause, Trait.SLOWS_ONLY | Trait.GPU_IS_HEALTHY) or is_contained(other)
            says_less = finding.cause is other.cause or has_trait(finding.cause, Trait.UNSPECIFIC)
            if says_less and other.gpu not in usable and not harmless:
                kept[index] = joined(other, finding.evidence)
                break
        else:
            kept.append(finding)
    return sure_first(kept)
