"""What keeps a working GPU from this process: a variable, a scheduler, a container, WSL or permissions."""

import re
from collections.abc import Sequence

from cudawhy.engine.machine_view import MachineView, bus_line, gpus, scheduler_of, seen
from cudawhy.engine.registry import MESSAGES
from cudawhy.model.diagnosis import Cause, Confidence, Evidence, Finding, certain_if
from cudawhy.model.machine import Gpu
from cudawhy.model.steps import Advice, ChangeCode, OperateNode, Rerun, SetVariable, Step
from cudawhy.tables.nvml import CudaError, NvmlError

VARIABLE = "CUDA_VISIBLE_DEVICES"
FOR_ANOTHER_CARD = Rerun(
    "To judge this environment for a card that is elsewhere, as in a Docker build or on a login node, name the card.",
    'cudawhy check --gpu "NAME"',
)
GIVE_THE_GPUS = {
    "Docker": Rerun("Start the container with the GPUs.", "docker run --gpus all IMAGE"),
    "Podman": Rerun("Start the container with the GPUs.", "podman run --device nvidia.com/gpu=all IMAGE"),
    "Apptainer": Rerun("Start the container with the driver's files.", "apptainer exec --nv IMAGE COMMAND"),
    "Kubernetes": Rerun("Give the pod's container a limit of nvidia.com/gpu, and the cluster's NVIDIA runtime class."),
}
ASK_SLURM = Rerun("Ask Slurm for GPUs, here or with #SBATCH --gres.", "srun --gres=gpu:1 cudawhy check")


def first_invalid(value: str, present: Sequence[Gpu]) -> str | None:
    """CUDA reads the list up to the first entry that names no GPU (`cuda-variables`)."""
    for entry in value.split(","):
        name = entry.strip()
        if name.startswith("MIG-"):
            continue
        number = re.match(r"\+?([0-9]{1,9})", name)
        by_uuid = name.startswith("GPU-") and sum(gpu.uuid.startswith(name) for gpu in present) == 1
        if not (by_uuid or (number and int(number[1]) < len(present))):
            return entry
    return None


def hidden_by_the_variable(view: MachineView) -> Finding | None:
    value, present = view.variables.get(VARIABLE), view.managed
    if value is None or view.cuda.status not in (0, CudaError.NO_DEVICE, CudaError.INVALID_DEVICE):
        return None
    entries = [entry.strip() for entry in value.split(",")]
    twice = len(set(entries)) < len(entries)
    names_none = not re.match(r"\+?[0-9]|GPU-|MIG-", entries[0])
    if not (twice or names_none or entries[0].startswith("MIG-") or (present and first_invalid(entries[0], present))):
        return None
    why = "it names a GPU twice" if twice else "" if value in ("", "-1") else "it names none that is here"
    why += ", and the quotes are part of it" if value[:1] in ("'", '"') else ""
    summary = f"{VARIABLE}={value or '(empty)'} hides every GPU" + (f": {why}" if why else "")
    evidence = [view.variable(VARIABLE), view.cuda_said]
    evidence += [seen("NVML", f"it lists {gpus(len(present))}, numbered from 0")] if present else []
    text = "Clear it, here and wherever it is set."
    text += " Slurm numbers a job's GPUs from 0, and sets the variable itself." if view.in_slurm_job else ""
    confidence = Confidence.LIKELY if entries[0].startswith("MIG-") else Confidence.CERTAIN
    return view.finding(
        Cause.GPU_HIDDEN, confidence, summary, evidence, [SetVariable(text, variables={VARIABLE: None})]
    )


def hidden_by_the_place(view: MachineView) -> Finding | None:
    return _by_wsl(view) or _by_permissions(view) or _by_slurm(view) or _by_a_container(view)


def _hidden(view: MachineView, summary: str, evidence: Sequence[Evidence], *fix: Step, sure: bool = True) -> Finding:
    return view.finding(Cause.GPU_HIDDEN, certain_if(sure), summary, [*evidence, view.cuda_said], fix)


def _by_wsl(view: MachineView) -> Finding | None:
    if view.host.wsl == 1:
        fix = OperateNode("Convert it, from PowerShell. `wsl -l` shows the name.", "wsl --set-version NAME 2")
        return _hidden(view, "this is WSL 1, which has no GPU", [seen("kernel", view.host.kernel)], fix)
    has_dxg = any(file.path == "/dev/dxg" for file in view.kernel.device_files)
    if not view.host.wsl or view.host.container or (has_dxg and not view.cuda.load_error):
        return None
    evidence = [view.cuda_said, *([] if has_dxg else [seen("/dev/dxg", "does not exist")])]
    return view.likely(Cause.DRIVER_MISSING, "Windows offers WSL no NVIDIA driver", evidence)


def _by_permissions(view: MachineView) -> Finding | None:
    cards = view.card_files
    some_card = view.in_slurm_job or any(card.usable for card in cards)  # a scheduler denies others' GPUs
    denied = [file for file in view.kernel.device_files if not file.usable and not (some_card and file in cards)]
    if not denied:
        refused = view.nvml.status in (NvmlError.NO_PERMISSION, NvmlError.OPERATING_SYSTEM)
        return view.catalogued("no-permission", seen("NVML", "nvmlInit was refused access")) if refused else None
    first = denied[0]
    if first.open_to_all:
        refusal = seen(first.path, "its mode allows everyone, and a cgroup refuses this process")
        if view.host.container:
            return view.catalogued("nvml-unknown", refusal)
        fix: Step = Rerun("Ask the scheduler for a GPU, or have the service's DeviceAllow name these files.")
        return _hidden(view, MESSAGES["no-permission"].summary, [refusal], fix)
    fix = OperateNode("Have an administrator let you read and write these files.", "ls -l /dev/nvidia*", root=True)
    if first.group and first.group != "root":
        command = f'sudo usermod -aG {view.setup.shell.word(first.group)} "$USER"'
        fix = OperateNode("Join the group that owns them, and log in again.", command)
    evidence = [seen(file.path, "this user may not read and write it") for file in denied[:2]]
    return _hidden(view, MESSAGES["no-permission"].summary, evidence, fix)


def _by_slurm(view: MachineView) -> Finding | None:
    given = any(view.variables.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"))
    nothing_else = view.cuda.status in (None, 0, CudaError.NO_DEVICE)
    if view.in_slurm_job and nothing_else and not given and view.variables.get(VARIABLE, "") in ("", "NoDevFiles"):
        evidence = [view.variable("SLURM_JOB_ID"), seen("environment", "SLURM_JOB_GPUS is not set")]
        return _hidden(view, "this Slurm job was given no GPU", evidence, ASK_SLURM, sure=not view.managed)
    if view.host.slurm and not (view.in_slurm_job or view.machine.node or view.on_bus or view.managed):
        summary = "this seems to be a cluster's login node, which has no GPU"
        return _hidden(view, summary, [seen("PATH", "has Slurm's sbatch")], ASK_SLURM, FOR_ANOTHER_CARD, sure=False)
    return None


def _by_a_container(view: MachineView) -> Finding | None:
    kind = view.host.container
    host_has_none = view.kernel.bus is not None and not (view.on_bus or view.kernel.version or view.host.wsl)
    if not kind or view.host.colab or (host_has_none and not view.managed):
        return None
    if view.managed and view.cuda.load_error:
        evidence = [view.variable("NVIDIA_DRIVER_CAPABILITIES")]
        fix = Rerun("Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility in its environment.")
        return _hidden(view, "the container was given nvidia-smi, but not the driver's CUDA library", evidence, fix)
    has_card = any(re.search(r"\d$|dxg|nvmap", file.path) for file in view.kernel.device_files)
    if view.managed or (has_card and not view.cuda.load_error):
        return None
    evidence = [bus_line(device) for device in view.on_bus[:1]]
    evidence += [view.variable("NVIDIA_VISIBLE_DEVICES")] if "NVIDIA_VISIBLE_DEVICES" in view.variables else []
    fix = GIVE_THE_GPUS.get(kind, Rerun("Start the container with the GPUs, and the driver's libraries."))
    summary = MESSAGES["container-without-gpu"].summary
    summary = "the container has the GPU's device files, but not the driver's libraries" if has_card else summary
    return _hidden(view, summary, evidence, fix, FOR_ANOTHER_CARD, sure=bool(view.on_bus))


def no_gpu_here(view: MachineView) -> Finding | None:
    if view.host.system == "macOS":
        summary, evidence = "macOS has no NVIDIA driver, and no CUDA", [view.cuda_said]
        fix: Step = ChangeCode("Use the device 'mps' on Apple silicon, or else 'cpu'.")
    elif (
        view.kernel.bus is None
        or view.on_bus
        or view.managed
        or view.kernel.version
        or view.host.wsl
        or "nvgpu" in view.kernel.modules
    ):
        return None
    elif view.machine.node and view.advertised:
        summary = f"{scheduler_of(view.machine.node)} offers {gpus(view.advertised)}, and the node has none"
        evidence = [seen("PCI bus", "no NVIDIA GPU"), view.cuda_said]
        return view.certain(Cause.GPU_NOT_DETECTED, summary, evidence)
    else:
        summary = "this machine has no NVIDIA GPU, and so no driver"
        evidence = [seen("PCI bus", "no NVIDIA GPU"), view.cuda_said]
        fix = Advice(
            "Choose a GPU under Runtime > Change runtime type."
            if view.host.colab
            else "Installing a driver or CUDA will not help. If there should be a card, check that it is seated and "
            "powered, enabled in the firmware, or attached to this virtual machine."
        )
    return view.certain(Cause.DRIVER_MISSING, summary, evidence, [fix, FOR_ANOTHER_CARD])
