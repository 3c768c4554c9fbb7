"""Calls out the louder errors that follow from a finding."""

from collections.abc import Iterable
from dataclasses import replace

from cudawhy.engine.context import Context, as_consequence, distinct, signal_evidence
from cudawhy.engine.last_run import is_sticky, role_of
from cudawhy.engine.registry import Role, layer_of
from cudawhy.model.diagnosis import Cause, Confidence, Evidence, Finding
from cudawhy.model.facts import Level, Signal
from cudawhy.model.steps import Advice, Rerun

_RESTART = Rerun("Restart the process or notebook kernel: after this error every CUDA call in it fails.")
_IGNORE_DSA = Advice(
    "Ignore the advice about TORCH_USE_CUDA_DSA: it is an option for compiling torch, and does nothing for a "
    "prebuilt wheel."
)


def _is_sticky_on_a_gpu(signal: Signal) -> bool:
    """Two of the checks also exist on the CPU, where they are plain exceptions."""
    return is_sticky(signal) and signal.key not in ("bce-range", "label-assertion")


def poisons_the_context(errors: Iterable[Signal]) -> bool:
    """After one of these, every CUDA call in the process fails."""
    return any(_is_sticky_on_a_gpu(one) or (is_sticky(one) and "thread: [" in one.origin.text) for one in errors)


def _louder_errors(errors: list[Signal], asserted: bool) -> list[Evidence]:
    symptoms = [signal for signal in errors if role_of(signal) is Role.SYMPTOM or signal.key == "no-kernel-image"]
    how = "after a kernel assertion every CUDA call fails" if asserted else ""
    if asserted and any("ALLOC_FAILED" in signal.origin.text for signal in symptoms):
        how += ". Memory is not the problem"
    victims = signal_evidence([signal for signal in errors if role_of(signal) is Role.VICTIM])
    noticed = [as_consequence(line, "other processes noticed the failure") for line in victims[:1]]
    return [as_consequence(line, how) for line in signal_evidence(symptoms)[:2]] + noticed


def with_consequences(finding: Finding, context: Context) -> Finding:
    """Calls out the louder errors that the finding explains."""
    errors = [signal for signal in context.signals if signal.level is Level.ERROR and signal.key != "cuda-error-cut"]
    asserted = bool(context.having("device-assert", "other-assertion"))
    evidence = list(finding.evidence)
    if finding.confidence is not Confidence.POSSIBLE:
        evidence += _louder_errors(errors, asserted)
    if finding.cause is Cause.GPU_FELL_OFF_BUS:
        evidence += signal_evidence(
            context.having("pcie-errors"), "errors on the PCIe link: suspect the slot or a riser"
        )
    fix = list(finding.fix)
    if layer_of(finding.cause) == "program" and (asserted or any(map(_is_sticky_on_a_gpu, errors))):
        fix += [_RESTART, _IGNORE_DSA] if asserted else [_RESTART]
    return replace(finding, evidence=distinct(evidence), fix=tuple(fix))
