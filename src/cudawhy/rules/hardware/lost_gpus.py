"""A GPU that has left the bus, or that the driver does not list."""

from cudawhy.engine.context import Context
from cudawhy.engine.registry import Trait, add_cause, add_clue, add_state, add_symptom, explains
from cudawhy.model.diagnosis import Cause, Confidence, Finding
from cudawhy.model.facts import Signal
from cudawhy.model.steps import CONTAINER, LINUX, WINDOWS, WSL, Inspect, KernelLogAdvice, OperateNode
from cudawhy.rules.common_steps import FIRST_XID, KERNEL_LOG, NEW_RUNTIME, ON_HOST

add_cause(
    Cause.GPU_FELL_OFF_BUS,
    "node",
    "The GPU stopped answering on PCIe. Power, heat, a riser or the card itself is at fault, not the program.",
    "the GPU may have dropped off the PCIe bus",
    Inspect("Save the evidence first.", "sudo nvidia-bug-report.sh", on=LINUX),
    OperateNode(
        "Take the node out of service and power-cycle it. Retrying the job there does not help.", on=ON_HOST, root=True
    ),
    OperateNode(
        "If it comes back, reseat the card and its power cables, check cooling and the power supply, "
        "then have it replaced.",
        on=ON_HOST,
    ),
    NEW_RUNTIME,
    next=KERNEL_LOG,
    traits=Trait.DAMAGED_GPU | Trait.BREAKS_LINKS | Trait.REMOVES_GPU,
    parts="card",
)
add_cause(
    Cause.GPU_NOT_DETECTED,
    "node",
    "The driver lists fewer GPUs than the machine has.",
    "the node may have lost a GPU",
    Inspect(
        "Compare the cards on the bus with those in the driver.", "lspci -d 10de: ; nvidia-smi -L", on=LINUX + CONTAINER
    ),
    Inspect("Look for the card, and an error code, in Device Manager.", on=WINDOWS + WSL),
    OperateNode(
        "If one is missing, take the node out of service and power-cycle it. "
        "If it stays missing, reseat or replace it.",
        on=ON_HOST,
        root=True,
    ),
    NEW_RUNTIME,
    next=KernelLogAdvice("Run `nvidia-smi -L` and `sudo dmesg -T` on that node, and pass their output with this log."),
    next_after_check=KERNEL_LOG,
    traits=Trait.REMOVES_GPU | Trait.UNSPECIFIC,
    parts="card",
)

add_state(
    "off-bus",
    [Cause.GPU_FELL_OFF_BUS],
    "the GPU is no longer reachable over PCIe",
    r"fallen off the bus",
    r"gpu is lost",
    r"nvmlerror_gpuislost",
    r"nvidia.{0,60}?unable to change power state from d3(cold|hot) to d0",
    r"nvidia corporation[^(]{0,100}\(rev ff\)",
    source="open-modules nvml-strings pynvml linux pciutils",
)
add_state(
    "no-handle",
    [Cause.GPU_FELL_OFF_BUS, Cause.GPU_FIRMWARE_FAILURE],
    "nvidia-smi can no longer reach a GPU",
    r"detection error: nvml error: unknown error",
    r"unable to determine the device handle for gpu",
    source="nvidia-smi gpud",
    confidence=Confidence.LIKELY,
    next=FIRST_XID,
)
add_clue("pcie-errors", r"pcie bus error: severity=", r"surprise down error", source="linux report-surprise-down")
add_state(
    "adapter-init",
    [Cause.GPU_NOT_DETECTED, Cause.GPU_FIRMWARE_FAILURE, Cause.DRIVER_STATE_BROKEN],
    "the driver could not start a GPU",
    r"rminitadapter failed",
    r"rm_init_adapter failed",
    r"pci i/o region assigned to your nvidia device is invalid",
    r"nvidia probe routine failed for",
    r"gpu does not have the necessary power cables",
    source="open-modules",
    confidence=Confidence.LIKELY,
    next=KernelLogAdvice(
        "Power-cycle the node, then run `sudo dmesg -T | cudawhy`: the first NVRM lines after boot say why."
    ),
)
add_symptom(
    "no-devices-found",
    [Cause.GPU_NOT_DETECTED, Cause.GPU_HIDDEN, Cause.GPU_FIRMWARE_FAILURE],
    "the driver runs, and lists no GPU",
    r"no devices were found",
    source="nvidia-smi",
    confidence=Confidence.LIKELY,
)
add_state(
    "gpu-count",
    [Cause.GPU_NOT_DETECTED],
    "the node shows fewer GPUs than it should have",
    r"gres/gpu count reported lower than configured",
    r"gres/gpu(:[\w.-]{1,40}?)? count too low",
    r"number of devices nvml returns is different than",
    source="slurm dcgm",
    confidence=Confidence.LIKELY,
)
add_state(
    "gpus-withheld",
    [Cause.GPU_NOT_DETECTED],
    "Kubernetes offers fewer GPUs than the node has",
    source="report-allocatable",
    confidence=Confidence.LIKELY,
)


@explains("gpus-withheld")
def withheld(signals: list[Signal], context: Context) -> list[Finding]:
    host = signals[0].origin.host
    summary = "Kubernetes counts {capacity} GPUs, and offers {offered}: it holds the rest to be unhealthy"
    # The reader takes only a name that Kubernetes allows, so it may go into a command.
    pods = "kubectl get pods --all-namespaces" + (f" --field-selector spec.nodeName={host}" if host else "")
    fix = [
        Inspect("Find the pod of NVIDIA's device plugin on that node. Its log names the GPU and the Xid.", pods),
        OperateNode(
            "Mend what that Xid calls for, and then delete the pod: the plugin never takes a GPU back by itself."
        ),
    ]
    next_step = "Pass that pod's log, or the node's `dmesg -T`."
    return context.likely([Cause.GPU_NOT_DETECTED], summary.format_map(signals[0].values), signals, (), fix, next_step)
