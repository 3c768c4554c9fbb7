"""A GPU that takes one process at a time."""

from cudawhy.engine.context import Context
from cudawhy.engine.registry import Trait, add_cause, add_clue, add_symptom, explains
from cudawhy.model.diagnosis import Action, Cause, Confidence, Finding
from cudawhy.model.facts import Signal
from cudawhy.model.steps import LINUX, ChangeCode, Inspect, OperateNode

add_cause(
    Cause.GPU_BUSY,
    "node",
    "In exclusive mode a GPU takes one process at a time, and another has it.",
    "another process may hold the GPU in exclusive mode",
    Inspect(
        "Find the process. Wait for it, stop it, or choose a free GPU with CUDA_VISIBLE_DEVICES.",
        "nvidia-smi --query-compute-apps=pid,name --format=csv",
    ),
    ChangeCode("In a job of several ranks, call torch.cuda.set_device(local_rank) before anything touches GPU 0."),
    OperateNode("An administrator can allow sharing.", "sudo nvidia-smi -c DEFAULT", on=LINUX),
    next="Run `nvidia-smi -q -d COMPUTE,PIDS`.",
    traits=Trait.GPU_IS_HEALTHY,
    action=Action.RETRY,
    parts="card",
)

add_symptom(
    "busy",
    [Cause.GPU_BUSY, Cause.DRIVER_STATE_BROKEN, Cause.OUT_OF_MEMORY],
    "the GPU refuses another process",
    r"(is/are|devices are) busy or unavailable",
    source="cudart-13.5",
    codes=["cudaErrorDevicesUnavailable", "cudaErrorDeviceAlreadyInUse"],
    confidence=Confidence.LIKELY,
    disabling=True,
    next="Run `nvidia-smi -q -d COMPUTE,PIDS`. Exclusive mode with a process listed means busy; "
    "Default mode points at the driver.",
)
add_clue(
    "exclusive-mode",
    r"% e\. (process|thread)",
    r"compute mode  : (exclusive|prohibited)",
    r"<compute_mode>(exclusive|prohibited)",
    source="nvidia-smi",
)


@explains("busy")
def busy_or_broken(signals: list[Signal], context: Context) -> list[Finding] | None:
    if exclusive := context.having("exclusive-mode"):
        summary = "the GPU is in exclusive mode, and another process has it"
        return context.certain(Cause.GPU_BUSY, summary, signals, [exclusive[0].origin])
    return None
