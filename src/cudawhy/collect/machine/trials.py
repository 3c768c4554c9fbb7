"""Chooses the GPUs that may be tried, and runs the trial on them."""

from collections.abc import Iterator

from cudawhy.injected.probe.children import ending, run_module
from cudawhy.model.machine import Gpu, Machine, Trial
from cudawhy.tables.nvml import ComputeMode

SLOWER_THAN_A_CALL = 4  # importing torch from a network disk takes far longer than a driver call
_ROOM_NEEDED = 1 << 30
_BUSY_PERCENT = 50  # a desktop alone keeps a GPU below this


def run_trials(machine: Machine, python: str) -> tuple[Trial, ...]:
    torch, cuda = machine.module("torch"), machine.cuda
    if not (cuda and torch) or torch.cuda == "None" or cuda.ending or (machine.nvml and machine.nvml.ending):
        return ()
    reasons = {gpu.index: _reason_to_leave(gpu, machine) for gpu in cuda.gpus}
    trials = [Trial(index, skipped=reason) for index, reason in reasons.items() if reason]
    trials += _tried([index for index, reason in reasons.items() if not reason], machine, python)
    return tuple(sorted(trials, key=lambda trial: trial.index))


def _reason_to_leave(seen: Gpu, machine: Machine) -> str:
    gpu = machine.health_of(seen) or seen
    # Windows lists every program with a window as a compute process.
    lists_desktop = machine.host.system == "Windows" or machine.host.wsl
    if seen.status or gpu.status:
        return "it does not answer"
    if gpu.compute_mode or seen.compute_mode:
        return "it is in exclusive mode" if gpu.compute_mode != ComputeMode.PROHIBITED else "it takes no processes"
    if (gpu.processes and not lists_desktop) or (gpu.utilization or 0) >= _BUSY_PERCENT:
        return "it is busy"
    if gpu.memory and gpu.free_memory is not None and gpu.free_memory < min(_ROOM_NEEDED, gpu.memory // 4):
        return "its memory is nearly full"
    return ""


def _tried(indexes: list[int], machine: Machine, python: str) -> Iterator[Trial]:
    """One process takes them in turn, and a new one goes on after a failure. It is shown no other GPU."""
    listed = machine.host.variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
    while indexes:
        names = (listed[index].strip() if listed[0] and index < len(listed) else str(index) for index in indexes)
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(names), "CUDA_LAUNCH_BLOCKING": "1"}
        patience = machine.request.timeout * SLOWER_THAN_A_CALL
        child = run_module(python, "trial", {"count": len(indexes)}, patience, variables, leader=True)
        reports = child.reports
        passed, step = reports.get("passed", 0), reports.get("step", "import torch")
        yield from (Trial(index, passed=True) for index in indexes[:passed])
        if passed == len(indexes):
            return
        finished = "error" in reports or "wrong_by" in reports
        output = f"{child.text[-10_000:]}\n{reports.get('error', '')[-10_000:]}".strip()
        wrong_by, end = reports.get("wrong_by", ""), "" if finished else ending(child)
        yield Trial(indexes[passed], step=step, output=output, wrong_by=wrong_by, ending=end)
        indexes = indexes[passed + 1 :]
        if step == "import torch" or child.status is None:  # each of the others would take as long to fail
            yield from (Trial(index, skipped="the trial had already failed") for index in indexes)
            return
