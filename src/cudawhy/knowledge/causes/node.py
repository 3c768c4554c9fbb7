"""Faults of the machine."""

from cudawhy.knowledge.causes.entry import CauseInfo
from cudawhy.model.cause import Cause
from cudawhy.model.steps import (
    COLAB,
    CONTAINER,
    LINUX,
    POSIX,
    WINDOWS,
    WSL,
    ChangeCode,
    Inspect,
    Install,
    IsolateNode,
    KernelLogAdvice,
    OperateNode,
    Rerun,
    ResetGpu,
    UpdateDriver,
)

ON_HOST = POSIX + WINDOWS
NEW_RUNTIME = Rerun("Choose Runtime > Disconnect and delete runtime, to get another machine.", on=COLAB)
KERNEL_LOG = KernelLogAdvice("Run `sudo dmesg -T | cudawhy` on that machine before it reboots.")
GPU_RESET = "sudo nvidia-smi --gpu-reset"

CAUSES = (
    CauseInfo(
        Cause.GPU_FELL_OFF_BUS,
        "The GPU stopped answering on PCIe. Power, heat, a riser or the card itself is at fault, not the program.",
        [
            Inspect("Save the evidence first.", "sudo nvidia-bug-report.sh", on=LINUX),
            OperateNode(
                "Take the node out of service and power-cycle it. Retrying the job there does not help.",
                on=ON_HOST,
                root=True,
            ),
            OperateNode(
                "If it comes back, reseat the card and its power cables, check cooling and the power supply, "
                "then have it replaced.",
                on=ON_HOST,
            ),
            NEW_RUNTIME,
        ],
        KERNEL_LOG,
        "the GPU may have dropped off the PCIe bus",
    ),
    CauseInfo(
        Cause.GPU_FIRMWARE_FAILURE,
        "A processor inside the GPU (the GSP or a micro-controller) hung. The node is at fault, not the program.",
        [
            IsolateNode("Take the node out of service, and rerun the job on another.", on=ON_HOST),
            ResetGpu(
                "Reset the GPU. If that fails, power-cycle the node; in a cloud, stop and start the instance.",
                GPU_RESET,
                on=LINUX + CONTAINER,
            ),
            OperateNode("Restart Windows.", on=WINDOWS + WSL),
            UpdateDriver("If it comes back, update the driver, then have the GPU replaced.", on=ON_HOST, root=True),
            NEW_RUNTIME,
        ],
        KERNEL_LOG,
        "the GPU's firmware may have hung",
    ),
    CauseInfo(
        Cause.GPU_MEMORY_FAILURE,
        "The GPU's memory returned data that error correction could not repair.",
        [
            ResetGpu(
                "Stop the jobs on it and reset it, or reboot, so that the bad rows are retired. "
                "Resume from a checkpoint made before the error.",
                GPU_RESET,
                on=LINUX + CONTAINER,
            ),
            OperateNode("Restart Windows, so that the bad rows are retired.", on=WINDOWS + WSL),
            Inspect(
                "If remapping has failed or errors return, have the GPU replaced.",
                "nvidia-smi -q -d ECC,ROW_REMAPPER",
                on=ON_HOST,
            ),
            NEW_RUNTIME,
        ],
        KERNEL_LOG,
        "the GPU's memory may be faulty",
    ),
    CauseInfo(
        Cause.NVLINK_FAILURE,
        "A link between GPUs, or the switch that joins them, reported a fault.",
        [
            OperateNode("Take the node out of service, and reset all its GPUs together or reboot it.", root=True),
            Inspect(
                "See whether every link came back. One that stays down or fails again needs the vendor.",
                "nvidia-smi nvlink --status",
            ),
        ],
        KERNEL_LOG,
        "an NVLink may have failed",
    ),
    CauseInfo(
        Cause.GPU_NEEDS_RESET,
        "The driver asks for a reset or a reboot, for a fault that no other cause names.",
        [
            ResetGpu(
                "Stop everything that uses the GPU, and reset it. Reboot if that is refused.",
                GPU_RESET,
                on=LINUX + CONTAINER,
            ),
            OperateNode("Restart Windows.", on=WINDOWS + WSL),
            Inspect("If it comes back, send this report to the vendor.", "sudo nvidia-bug-report.sh", on=LINUX),
            NEW_RUNTIME,
        ],
        KERNEL_LOG,
        "the GPU may need a reset",
    ),
    CauseInfo(
        Cause.GPU_NOT_DETECTED,
        "The driver lists fewer GPUs than the machine has.",
        [
            Inspect(
                "Compare the cards on the bus with those in the driver.",
                "lspci -d 10de: ; nvidia-smi -L",
                on=LINUX + CONTAINER,
            ),
            Inspect("Look for the card, and an error code, in Device Manager.", on=WINDOWS + WSL),
            OperateNode(
                "If one is missing, take the node out of service and power-cycle it. "
                "If it stays missing, reseat or replace it.",
                on=ON_HOST,
                root=True,
            ),
            NEW_RUNTIME,
        ],
        KernelLogAdvice("Run `nvidia-smi -L` and `sudo dmesg -T` on that node, and pass their output with this log."),
        "the node may have lost a GPU",
    ),
    CauseInfo(
        Cause.FABRIC_MANAGER_DOWN,
        "On NVSwitch machines (HGX, DGX), CUDA starts only when the fabric manager service runs, at the "
        "driver's exact version.",
        [
            Install(
                "On the host, compare the two versions, and install the fabric manager package that matches "
                "the driver.",
                "nv-fabricmanager --version; cat /proc/driver/nvidia/version",
                root=True,
            ),
            OperateNode("Start the service.", "sudo systemctl enable --now nvidia-fabricmanager"),
        ],
        "Run `systemctl status nvidia-fabricmanager` on the host.",
        "on an NVSwitch machine, the fabric manager may be down",
    ),
    CauseInfo(
        Cause.DRIVER_STATE_BROKEN,
        "The driver is loaded but stuck, as after a suspend or an earlier fault.",
        [
            OperateNode(
                "Stop everything that uses the GPU, and reload CUDA's kernel module. Reboot if that fails.",
                "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm",
                on=LINUX,
            ),
            OperateNode("Restart Windows.", on=WINDOWS),
            OperateNode("Restart WSL, from PowerShell.", "wsl --shutdown", on=WSL),
            Rerun("Restart the container. If nvidia-smi fails on the host too, reboot the host.", on=CONTAINER),
            NEW_RUNTIME,
        ],
        KERNEL_LOG,
        "the driver may be stuck",
    ),
    CauseInfo(
        Cause.GPU_BUSY,
        "In exclusive mode a GPU takes one process at a time, and another has it.",
        [
            Inspect(
                "Find the process. Wait for it, stop it, or choose a free GPU with CUDA_VISIBLE_DEVICES.",
                "nvidia-smi --query-compute-apps=pid,name --format=csv",
            ),
            ChangeCode(
                "In a job of several ranks, call torch.cuda.set_device(local_rank) before anything touches GPU 0."
            ),
            OperateNode("An administrator can allow sharing.", "sudo nvidia-smi -c DEFAULT", on=LINUX),
        ],
        "Run `nvidia-smi -q -d COMPUTE,PIDS`.",
        "another process may hold the GPU in exclusive mode",
    ),
    CauseInfo(
        Cause.GPU_OVERHEATED,
        "The GPU is too hot or short of power, so it slows down or shuts off.",
        [
            Inspect(
                "Check fans, dust and airflow, and for a power brake the cables and the supply.",
                "nvidia-smi -q -d TEMPERATURE,POWER,PERFORMANCE",
                on=ON_HOST,
            ),
            OperateNode(
                "Until then, an administrator can lower the power limit with `nvidia-smi -pl WATTS`.",
                on=ON_HOST,
                root=True,
            ),
            NEW_RUNTIME,
        ],
        "Watch `nvidia-smi dmon` under load.",
        "the GPU may be overheating",
    ),
    CauseInfo(
        Cause.WATCHDOG_TIMEOUT,
        "A GPU that drives a display ends any kernel that runs for more than a few seconds.",
        [
            ChangeCode("Make each kernel shorter with a smaller batch, or compute on a GPU with no display attached."),
            OperateNode(
                "Or stop the desktop while you train. This closes your session.",
                "sudo systemctl isolate multi-user.target",
                on=LINUX,
            ),
            OperateNode(
                "Or raise the limit to 60 seconds as administrator, and restart Windows.",
                r"reg add HKLM\SYSTEM\CurrentControlSet\Control\GraphicsDrivers /v TdrDelay /t REG_DWORD /d 60",
                on=WINDOWS + WSL,
                root=True,
            ),
        ],
        "See whether nvidia-smi shows 'On' under Disp.A for this GPU.",
        "the display's watchdog may have ended a long kernel",
    ),
)
