"""The state of each GPU. A fault gets the words that `explain` has for the same line of nvidia-smi."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cudawhy.engine.machine_view import MachineView, label, seen
from cudawhy.engine.registry import Stage, rule
from cudawhy.model.diagnosis import Cause, Confidence
from cudawhy.model.facts import Fact, Signal
from cudawhy.model.machine import Gpu
from cudawhy.model.results import Doubt, Note, Result
from cudawhy.model.steps import OperateNode
from cudawhy.model.text import some
from cudawhy.rules.hardware.link_health import link_health, links_are_unconnected
from cudawhy.tables.nvml import ComputeMode, NvmlError, RecoveryAction, Slowdown, name_of, recovery_message

_BY_STATUS: dict[int, str] = {
    NvmlError.GPU_IS_LOST: "off-bus",
    NvmlError.RESET_REQUIRED: "needs-reset",
    NvmlError.INSUFFICIENT_POWER: "adapter-init",
    NvmlError.IRQ_ISSUE: "adapter-init",
}
_ANOTHER_WATCH_FAILED = re.compile(r"(?<!NVLINK) system\W+Failure")


@rule(Stage.GPU_HEALTH)
def gpu_health(view: MachineView) -> Iterator[Result]:
    for gpu in view.managed:
        for key, text in _faults(gpu):
            yield view.catalogued(key, seen("NVML", f"{label(gpu)}: {text}"), gpu.address)
    # HW_SLOWDOWN alone also shows while the clocks change, so it is left out.
    if warm := [label(gpu) for gpu in view.managed if gpu.slowdown & Slowdown.SW_THERMAL_SLOWDOWN]:
        yield Note(f"The driver is holding back the clocks of {some(warm)} for heat. Jobs run, but more slowly.")
    yield from link_health(view)
    yield from _compute_mode(view)
    yield from _other_tools(view)


def _faults(gpu: Gpu) -> Iterator[tuple[str, str]]:
    if gpu.status:
        yield _BY_STATUS.get(gpu.status, "no-handle"), name_of(gpu.status, NvmlError)
    if gpu.repair_failed:
        yield "remap-failed", "row remapping has failed"
    if gpu.repair_pending:
        yield "ecc-state", "bad memory is waiting to be retired"
    if gpu.uncorrected_errors:
        yield "ecc-count", f"{gpu.uncorrected_errors} uncorrected ECC error(s) since the driver was loaded"
    if gpu.recovery_action and (key := recovery_message(action := name_of(gpu.recovery_action, RecoveryAction))):
        yield key, f"the driver asks for {action}"
    for reason in (Slowdown.HW_THERMAL_SLOWDOWN, Slowdown.HW_POWER_BRAKE_SLOWDOWN):
        if gpu.slowdown & reason:
            yield "thermal", f"{reason.name} is active"


def _compute_mode(view: MachineView) -> Iterator[Result]:
    closed = {}
    for index, gpu in enumerate(view.machine.health_of(one) or one for one in view.usable):
        if gpu.compute_mode == ComputeMode.PROHIBITED:
            closed[index] = gpu, "is set to refuse every process"
        elif gpu.compute_mode == ComputeMode.EXCLUSIVE_PROCESS and gpu.processes and not view.host.mps:
            closed[index] = gpu, "is in exclusive mode, and another process has it"
    enough = len(view.usable) - len(closed) >= max(view.machine.request.expect_gpus or 0, 1)
    for index, (gpu, state) in closed.items():
        if enough:
            yield Note(f"cuda:{index} {state}. Choose another with CUDA_VISIBLE_DEVICES.")
            continue
        evidence = [seen("NVML", f"{label(gpu)}: compute mode {name_of(gpu.compute_mode or 0, ComputeMode)}")]
        allow = OperateNode("An administrator can allow it.", f"sudo nvidia-smi -i {gpu.index} -c DEFAULT")
        prohibited = gpu.compute_mode == ComputeMode.PROHIBITED
        # The other process may be an MPS server that keeps its pipe elsewhere, and shares the GPU.
        confidence, fix = (Confidence.CERTAIN, [allow]) if prohibited else (Confidence.LIKELY, None)
        yield view.finding(Cause.GPU_BUSY, confidence, f"{label(gpu)} {state}", evidence, fix, gpu=gpu.address)


def _other_tools(view: MachineView) -> Iterator[Result]:
    machine = view.machine
    if machine.smi and machine.smi.status == 0:
        yield from view.read(view.printed.smi).findings
    elif machine.smi and machine.smi.status and view.usable and view.nvml.status == 0:
        said = machine.smi.text.partition("\n")[0][:200]
        yield Note(f"nvidia-smi fails, though the driver answers: {said}")
    if view.usable and view.nvml.status != 0 and not (machine.smi and machine.smi.status == 0):
        unasked = "the GPUs' health, as NVML, the library behind nvidia-smi, does not start"
        yield Note(f"Not checked: {unasked}.") if view.trial_passed else Doubt(f"nothing shows {unasked}")
    if machine.dcgm and machine.dcgm.status == 0:
        said_by_dcgm = view.read(_told_by_dcgm(machine.dcgm.text, view))
        yield from (one for one in said_by_dcgm.findings if one.confidence is not Confidence.POSSIBLE)
        yield from (replace(one, line=None) for one in said_by_dcgm.unexplained)
    elif machine.dcgm:
        said = machine.dcgm.text.partition("\n")[0][:200] if machine.dcgm.status else "it did not answer"
        yield Note(f"Not checked: DCGM's health watches. `{machine.dcgm.command}`: {said}")


def _told_by_dcgm(output: str, view: MachineView) -> list[Fact]:
    """DCGM fails every link that is down, also on a card that no bridge joins to another."""
    facts = list(view.printed.dcgm)
    if not any(isinstance(fact, Signal) and fact.key == "link-down" for fact in facts) or not links_are_unconnected(
        view
    ):
        return facts
    void = ["link-down"] if _ANOTHER_WATCH_FAILED.search(output) else ["link-down", "dcgm-failure"]
    return [fact for fact in facts if not (isinstance(fact, Signal) and fact.key in void)]
