"""Errors in the GPU's memory."""

from cudawhy.engine.registry import Trait, add_cause, add_fault, add_state
from cudawhy.model.diagnosis import Action, Cause, Confidence
from cudawhy.model.steps import WINDOWS, WSL, Inspect, OperateNode
from cudawhy.rules.common_steps import KERNEL_LOG, NEW_RUNTIME, ON_HOST, gpu_reset

add_cause(
    Cause.GPU_MEMORY_FAILURE,
    "node",
    "The GPU's memory returned data that error correction could not repair.",
    "the GPU's memory may be faulty",
    gpu_reset(
        "Stop the jobs on it and reset it, or reboot, so that the bad rows are retired. "
        "Resume from a checkpoint made before the error."
    ),
    OperateNode("Restart Windows, so that the bad rows are retired.", on=WINDOWS + WSL),
    Inspect(
        "If remapping has failed or errors return, have the GPU replaced.",
        "nvidia-smi -q -d ECC,ROW_REMAPPER",
        on=ON_HOST,
    ),
    NEW_RUNTIME,
    next=KERNEL_LOG,
    traits=Trait.DAMAGED_GPU,
    action=Action.RESET,
    parts="card",
)

add_fault(
    "ecc-error",
    [Cause.GPU_MEMORY_FAILURE],
    "the GPU's memory had an error that could not be corrected",
    r"uncorrectable ecc error (encountered|detected)",
    source="closed-modules cudart-13.5",
    codes=["cudaErrorECCUncorrectable"],
    sticky=True,
)
add_state(
    "remap-failed",
    [Cause.GPU_MEMORY_FAILURE],
    "the GPU's memory has faults that it can no longer repair",
    r"remapping failure occurred  : yes",
    r"<remapped_row_failure>yes",
    r"errors and row remapping failed",
    r"sram threshold exceeded  : yes",
    r"<sram_threshold_exceeded>yes",
    r"unrepairable memory  : yes",
    r"<unrepairable_memory>yes",
    r"sram threshold count exceeded on gpu",
    r"exceeded uncorrectable row remap limit",
    source="nvidia-smi smi-captures smi-xml dcgm",
    fix=[
        OperateNode("Take the node out of service and have the GPU replaced. A reset does not cure this.", root=True),
        Inspect("Collect the report that the vendor will ask for.", "sudo nvidia-bug-report.sh"),
    ],
    action=Action.REPLACE,
)
add_state(
    "ecc-state",
    [Cause.GPU_MEMORY_FAILURE],
    "the GPU has had uncorrectable memory errors, and needs a reset",
    r"uncorrectable error  : \d+ pending  : yes",
    r"<remapped_row_pending>yes",
    r"repair pending  : yes",
    r"_repair_pending>yes",
    r"pending page (blacklist|retirement)  : yes",
    r"<pending_(blacklist|retirement)>yes",
    r"detected [1-9]\d* volatile double-bit ecc error",
    r"a pending retired page has been detected",
    r"row remappings are pending",
    r"gpu had an uncontained error",
    r"had uncorrectable memory errors and \d+ rows were remapped",
    r"pending page retirements together with a dbe",
    r"double-bit ecc error has",
    source="nvidia-smi smi-captures dcgm",
)
add_state(
    "ecc-count",
    [Cause.GPU_MEMORY_FAILURE],
    "the GPU has counted uncorrectable memory errors since the driver was loaded",
    source="nvidia-smi smi-captures",
    confidence=Confidence.LIKELY,
)
