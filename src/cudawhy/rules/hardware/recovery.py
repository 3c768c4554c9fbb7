"""What the driver asks for before a GPU is used again."""

from cudawhy.engine.registry import Trait, add_cause, add_state
from cudawhy.model.diagnosis import Action, Cause, Confidence
from cudawhy.model.steps import LINUX, Inspect, KernelLogAdvice, OperateNode
from cudawhy.rules.common_steps import KERNEL_LOG, NEW_RUNTIME, RESTART_WINDOWS, gpu_reset

add_cause(
    Cause.GPU_NEEDS_RESET,
    "node",
    "The driver asks for a reset or a reboot, for a fault that no other cause names.",
    "the GPU may need a reset",
    gpu_reset("Stop everything that uses the GPU, and reset it. Reboot if that is refused."),
    RESTART_WINDOWS,
    Inspect("If it comes back, send this report to the vendor.", "sudo nvidia-bug-report.sh", on=LINUX),
    NEW_RUNTIME,
    next=KERNEL_LOG,
    traits=Trait.DAMAGED_GPU | Trait.BREAKS_LINKS | Trait.REMOVES_GPU,
    action=Action.RESET,
    parts="card",
    setup_change="restart the IMEX service",
)

add_state(
    "needs-reset",
    [Cause.GPU_NEEDS_RESET],
    "the driver has marked the GPU as needing a reset",
    r"gpu requires reset",
    r"reset required  : yes",
    r"<reset_required>yes",
    r"drain and reset recommended  : yes",
    r"<drain_and_reset_recommended>yes",
    r"gpu recovery action  : (gpu |bus )?(reset|drain and reset)",
    r"<gpu_recovery_action>(gpu |bus )?(reset|drain and reset)",
    r"recovery action: \d+ \((gpu_reset|drain_and_reset)\)",
    source="open-modules nvidia-smi smi-captures smi-xml dcgm",
)
add_state(
    "refused-until-reset",
    [Cause.GPU_NEEDS_RESET, Cause.GPU_FIRMWARE_FAILURE, Cause.DRIVER_STATE_BROKEN],
    "after an earlier fault, the driver refuses work until a GPU is reset",
    r"nv_err_reset_required",
    source="open-modules",
    confidence=Confidence.LIKELY,
    next=KernelLogAdvice("Run `sudo dmesg -T | cudawhy`: an earlier Xid says what went wrong."),
)
add_state(
    "needs-reboot",
    [Cause.GPU_NEEDS_RESET],
    "the driver asks for a reboot of the node",
    r"gpu recovery action  : (node |system )?reboot",
    r"<gpu_recovery_action>(node |system )?reboot",
    r"recovery action: \d+ \(node_reboot\)",
    r"uvm encountered global fatal error",
    source="open-modules smi-captures smi-xml dcgm recovery-actions",
    fix=[OperateNode("Reboot the node. A reset of the GPU does not cure this.", "sudo reboot")],
    action=Action.REBOOT,
)
add_state(
    "needs-drain",
    [Cause.GPU_NEEDS_RESET],
    "the driver asks that all traffic between GPUs stop, before it says what recovery is needed",
    r"gpu recovery action  : drain p2p",
    r"<gpu_recovery_action>drain p2p",
    r"recovery action: \d+ \(drain_p2p\)",
    source="open-modules smi-captures smi-xml dcgm",
    fix=[
        Inspect(
            "End every job on this node's GPUs, and ask again. On None, restart the job; else do as it says.",
            "nvidia-smi --query-gpu=pci.bus_id,gpu_recovery_action --format=csv",
        )
    ],
    action=Action.RETRY,
)
add_state(
    "needs-imex",
    [Cause.GPU_NEEDS_RESET],
    "the IMEX service, which shares GPU memory between nodes, ended abruptly, and the driver refuses such memory",
    r"gpu recovery action  : recover imex",
    r"<gpu_recovery_action>recover imex",
    source="open-modules nvml-h",
    fix=[
        OperateNode(
            "End the jobs on every node of this NVLink domain, and then restart the service on each.",
            "sudo systemctl restart nvidia-imex",
        )
    ],
    action=Action.FIX_SETUP,
)
