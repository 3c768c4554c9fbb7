"""Failures of NVLink, NVSwitch and the fabric manager."""

from cudawhy.engine.registry import Trait, add_cause, add_fault, add_state
from cudawhy.model.diagnosis import Action, Cause, Confidence
from cudawhy.model.steps import Inspect, Install, OperateNode, SetVariable
from cudawhy.rules.common_steps import KERNEL_LOG

add_cause(
    Cause.NVLINK_FAILURE,
    "node",
    "A link between GPUs, or the switch that joins them, reported a fault.",
    "an NVLink may have failed",
    OperateNode("Take the node out of service, and reset all its GPUs together or reboot it.", root=True),
    Inspect(
        "See whether every link came back. One that stays down or fails again needs the vendor.",
        "nvidia-smi nvlink --status",
    ),
    next=KERNEL_LOG,
    traits=Trait.DAMAGED_GPU | Trait.BREAKS_LINKS,
    action=Action.RESET,
    parts="card",
)
add_cause(
    Cause.FABRIC_MANAGER_DOWN,
    "node",
    "On NVSwitch machines (HGX, DGX), CUDA starts only when the fabric manager service runs, at the "
    "driver's exact version.",
    "on an NVSwitch machine, the fabric manager may be down",
    Install(
        "On the host, compare the two versions, and install the fabric manager package that matches the driver.",
        "nv-fabricmanager --version; cat /proc/driver/nvidia/version",
        root=True,
    ),
    OperateNode("Start the service.", "sudo systemctl enable --now nvidia-fabricmanager"),
    next="Run `systemctl status nvidia-fabricmanager` on the host.",
    traits=Trait.REMOVES_GPU,
    action=Action.FIX_SETUP,
    parts="driver",
    setup_change="start the fabric manager",
)

add_state(
    "nvlink",
    [Cause.NVLINK_FAILURE],
    "an NVLink or NVSwitch has failed",
    r"nvlink port \d+ is currently down",
    r"nvlinks are up out of the expected",
    r"detected fatal errors on nvswitch",
    r"nvlink errors on gpu \d+",
    r"detected nvswitch fatal error",
    r"nvlink: fatal error detected on link",
    r"detected fatal nvswitch sxid",
    source="dcgm gpud closed-modules",
    confidence=Confidence.LIKELY,
)
add_state(
    "link-down",
    [Cause.NVLINK_FAILURE],
    "one of a GPU's NVLinks is down",
    r"nvlink link \d+ is currently down",
    source="dcgm",
    confidence=Confidence.LIKELY,
    next="Run `cudawhy check` there. On a PCIe card that no bridge joins to another, links are rightly down.",
)
add_fault(
    "nvlink-error",
    [Cause.NVLINK_FAILURE],
    "a transfer over NVLink failed",
    r"uncorrectable nvlink error detected",
    r"invalid access of peer gpu memory over nvlink",
    source="cudart-13.5",
    codes=["cudaErrorNvlinkUncorrectable", "cudaErrorContained"],
    confidence=Confidence.LIKELY,
    sticky=True,
)
add_state(
    "fabric-manager",
    [Cause.FABRIC_MANAGER_DOWN],
    "the fabric manager is not running",
    r"interface version (?P<manager>[\d.]+) don't match with driver version (?P<driver>\d+\.\d+(\.\d+)?)",
    r"ensure that the fabricmanager is running",
    source="dcgm report-fabric-version",
    detail="fabric manager {manager} refuses to start with driver {driver}",
)
add_state(
    "fabric-manager-exit",
    [Cause.FABRIC_MANAGER_DOWN],
    "the fabric manager did not start",
    r"request to query nvswitch device information from nvswitch driver failed",
    r"failed to start (nvidia-fabricmanager\.service - )?nvidia fabric manager",
    r"nvidia-fabricmanager\.service:? (failed|control process exited)",
    source="systemd report-fabric-unit",
    confidence=Confidence.LIKELY,
    next="Run `nvidia-smi -q | grep -A2 Fabric`. A node without NVSwitches needs no fabric manager, and there "
    "this failure is harmless.",
)
add_state(
    "fabric-in-progress",
    [Cause.FABRIC_MANAGER_DOWN],
    "the GPU still waits to join the NVSwitch fabric",
    r"fabric  state  : in progress",
    r"<state>in progress</state>",
    source="nvidia-smi smi-captures",
    confidence=Confidence.LIKELY,
)
add_state(
    "fabric-failed",
    [Cause.FABRIC_MANAGER_DOWN, Cause.NVLINK_FAILURE],
    "the GPU failed to join the NVSwitch fabric, or finds it unhealthy",
    source="smi-captures smi-xml nvml-h",
    confidence=Confidence.LIKELY,
)
add_fault(
    "system-not-ready",
    [Cause.FABRIC_MANAGER_DOWN],
    "CUDA waits for the NVSwitch fabric, which the fabric manager has not set up",
    r"system not yet initialized",
    source="cudart-13.5",
    codes=["cudaErrorSystemNotReady"],
    confidence=Confidence.LIKELY,
    disabling=True,
)
add_fault(
    "nvls",
    [Cause.FABRIC_MANAGER_DOWN, Cause.NVLINK_FAILURE],
    "NCCL could not set up multicast on the NVSwitch",
    r"failed to bind nvlink sharp \(nvls\) multicast memory",
    r"transport/nvls\.cc:\d+ (\(\w+\) )?nccl warn cuda failure (?!2?out)",
    source="nccl",
    confidence=Confidence.LIKELY,
    fix=[
        SetVariable("To run now, without switch multicast:", variables={"NCCL_NVLS_ENABLE": "0"}),
        OperateNode(
            "To repair it, stop the fabric manager, reset the GPUs and start it again, or reboot.",
            "sudo systemctl stop nvidia-fabricmanager && sudo nvidia-smi -r && sudo systemctl start "
            "nvidia-fabricmanager",
        ),
    ],
)
