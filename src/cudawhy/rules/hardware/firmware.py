"""A processor inside the GPU that hangs."""

from cudawhy.engine.registry import Trait, add_cause, add_clue, add_harmless, add_state
from cudawhy.model.diagnosis import Action, Cause, Confidence
from cudawhy.model.steps import IsolateNode, UpdateDriver
from cudawhy.rules.common_steps import FIRST_XID, KERNEL_LOG, NEW_RUNTIME, ON_HOST, RESTART_WINDOWS, gpu_reset

add_cause(
    Cause.GPU_FIRMWARE_FAILURE,
    "node",
    "A processor inside the GPU (the GSP or a micro-controller) hung. The node is at fault, not the program.",
    "the GPU's firmware may have hung",
    IsolateNode("Take the node out of service, and rerun the job on another.", on=ON_HOST),
    gpu_reset("Reset the GPU. If that fails, power-cycle the node; in a cloud, stop and start the instance."),
    RESTART_WINDOWS,
    UpdateDriver("If it comes back, update the driver, then have the GPU replaced.", on=ON_HOST, root=True),
    NEW_RUNTIME,
    next=KERNEL_LOG,
    traits=Trait.DAMAGED_GPU | Trait.BREAKS_LINKS | Trait.REMOVES_GPU,
    action=Action.RESET,
    parts="card",
)

add_state(
    "firmware",
    [Cause.GPU_FIRMWARE_FAILURE],
    "the GPU's firmware hung or did not start",
    r"cannot initialize gsp firmware rm",
    r"failed to wait for gfw.?boot",
    r"waiting for rpc (response )?from (gpu\d+ )?gsp",
    r"unexpected wpr2 already up",
    r"gsp-crashcat report",
    r"gsp rm heartbeat timed out",
    source="open-modules",
    confidence=Confidence.LIKELY,
)
add_state(
    "smi-err",
    [Cause.GPU_FIRMWARE_FAILURE, Cause.DRIVER_STATE_BROKEN, Cause.GPU_FELL_OFF_BUS],
    "nvidia-smi cannot read a GPU's state",
    source="nvidia-smi",
    confidence=Confidence.POSSIBLE,
    next=FIRST_XID,
)
add_harmless(
    "smi-sensor",
    "nvidia-smi cannot read one GPU's fan or its power draw, though it reads all else. If that lasts, check that "
    "the fan turns, and look for an Xid with `sudo dmesg -T | cudawhy`.",
    source="nvidia-smi report-power-sensor",
)
add_clue("dcgm-failure", summary="a DCGM test failed", source="dcgm")
