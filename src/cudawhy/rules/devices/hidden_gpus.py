"""What keeps a working GPU from this process: a variable, a scheduler, a container, WSL or permissions."""

import re
from collections.abc import Sequence

from cudawhy.engine.machine_view import Scene, bus_line, gpus, scheduler_of, seen
from cudawhy.engine.registry import MESSAGES
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Evidence, Finding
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


def hidden_by_the_variable(scene: Scene) -> Finding | None:
    value, present = scene.variables.get(VARIABLE), scene.managed
    if value is None or scene.cuda.status not in (0, CudaError.NO_DEVICE, CudaError.INVALID_DEVICE):
        return None
    entries = [entry.strip() for entry in value.split(",")]
    twice = len(set(entries)) < len(entries)
    names_none = not re.match(r"\+?[0-9]|GPU-|MIG-", entries[0])
    if not (twice or names_none or entries[0].startswith("MIG-") or (present and first_invalid(entries[0], present))):
        return None
    why = "it names a GPU twice" if twice else "" if value in ("", "-1") else "it names none that is here"
    why += ", and the quotes are part of it" if value[:1] in ("'", '"') else ""
    summary = f"{VARIABLE}={value or '(empty)'} hides every GPU" + (f": {why}" if why else "")
    evidence = [scene.variable(VARIABLE), scene.cuda_said]
    evidence += [seen("NVML", f"it lists {gpus(len(present))}, numbered from 0")] if present else []
    text = "Clear it, here and wherever it is set."
    text += " Slurm numbers a job's GPUs from 0, and sets the variable itself." if scene.in_slurm_job else ""
    confidence = Confidence.LIKELY if entries[0].startswith("MIG-") else Confidence.CERTAIN
    return scene.finding(
        Cause.GPU_HIDDEN, confidence, summary, evidence, [SetVariable(text, variables={VARIABLE: None})]
    )


def hidden_by_the_place(scene: Scene) -> Finding | None:
    return _by_wsl(scene) or _by_permissions(scene) or _by_slurm(scene) or _by_a_container(scene)


def _hidden(scene: Scene, summary: str, evidence: Sequence[Evidence], *fix: Step, sure: bool = True) -> Finding:
    confidence = Confidence.CERTAIN if sure else Confidence.LIKELY
    return scene.finding(Cause.GPU_HIDDEN, confidence, summary, [*evidence, scene.cuda_said], fix)


def _by_wsl(scene: Scene) -> Finding | None:
    if scene.host.wsl == 1:
        fix = OperateNode("Convert it, from PowerShell. `wsl -l` shows the name.", "wsl --set-version NAME 2")
        return _hidden(scene, "this is WSL 1, which has no GPU", [seen("kernel", scene.host.kernel)], fix)
    has_dxg = any(file.path == "/dev/dxg" for file in scene.kernel.device_files)
    if not scene.host.wsl or scene.host.container or (has_dxg and not scene.cuda.load_error):
        return None
    evidence = [scene.cuda_said, *([] if has_dxg else [seen("/dev/dxg", "does not exist")])]
    return scene.likely(Cause.DRIVER_MISSING, "Windows offers WSL no NVIDIA driver", evidence)


def _by_permissions(scene: Scene) -> Finding | None:
    cards = scene.card_files
    some_card = scene.in_slurm_job or any(card.usable for card in cards)  # a scheduler denies others' GPUs
    denied = [file for file in scene.kernel.device_files if not file.usable and not (some_card and file in cards)]
    if not denied:
        refused = scene.nvml.status in (NvmlError.NO_PERMISSION, NvmlError.OPERATING_SYSTEM)
        return scene.catalogued("no-permission", seen("NVML", "nvmlInit was refused access")) if refused else None
    first = denied[0]
    if first.open_to_all:
        refusal = seen(first.path, "its mode allows everyone, and a cgroup refuses this process")
        if scene.host.container:
            return scene.catalogued("nvml-unknown", refusal)
        fix: Step = Rerun("Ask the scheduler for a GPU, or have the service's DeviceAllow name these files.")
        return _hidden(scene, MESSAGES["no-permission"].summary, [refusal], fix)
    fix = OperateNode("Have an administrator let you read and write these files.", "ls -l /dev/nvidia*", root=True)
    if first.group and first.group != "root":
        command = f'sudo usermod -aG {scene.setup.shell.word(first.group)} "$USER"'
        fix = OperateNode("Join the group that owns them, and log in again.", command)
    evidence = [seen(file.path, "this user may not read and write it") for file in denied[:2]]
    return _hidden(scene, MESSAGES["no-permission"].summary, evidence, fix)


def _by_slurm(scene: Scene) -> Finding | None:
    given = any(scene.variables.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"))
    nothing_else = scene.cuda.status in (None, 0, CudaError.NO_DEVICE)
    if scene.in_slurm_job and nothing_else and not given and scene.variables.get(VARIABLE, "") in ("", "NoDevFiles"):
        evidence = [scene.variable("SLURM_JOB_ID"), seen("environment", "SLURM_JOB_GPUS is not set")]
        return _hidden(scene, "this Slurm job was given no GPU", evidence, ASK_SLURM, sure=not scene.managed)
    if scene.host.slurm and not (scene.in_slurm_job or scene.machine.node or scene.on_bus or scene.managed):
        summary = "this seems to be a cluster's login node, which has no GPU"
        return _hidden(scene, summary, [seen("PATH", "has Slurm's sbatch")], ASK_SLURM, FOR_ANOTHER_CARD, sure=False)
    return None


def _by_a_container(scene: Scene) -> Finding | None:
    kind = scene.host.container
    host_has_none = scene.kernel.bus is not None and not (scene.on_bus or scene.kernel.version or scene.host.wsl)
    if not kind or scene.host.colab or (host_has_none and not scene.managed):
        return None
    if scene.managed and scene.cuda.load_error:
        evidence = [scene.variable("NVIDIA_DRIVER_CAPABILITIES")]
        fix = Rerun("Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility in its environment.")
        return _hidden(scene, "the container was given nvidia-smi, but not the driver's CUDA library", evidence, fix)
    has_card = any(re.search(r"\d$|dxg|nvmap", file.path) for file in scene.kernel.device_files)
    if scene.managed or (has_card and not scene.cuda.load_error):
        return None
    evidence = [bus_line(device) for device in scene.on_bus[:1]]
    evidence += [scene.variable("NVIDIA_VISIBLE_DEVICES")] if "NVIDIA_VISIBLE_DEVICES" in scene.variables else []
    fix = GIVE_THE_GPUS.get(kind, Rerun("Start the container with the GPUs, and the driver's libraries."))
    summary = MESSAGES["container-without-gpu"].summary
    summary = "the container has the GPU's device files, but not the driver's libraries" if has_card else summary
    return _hidden(scene, summary, evidence, fix, FOR_ANOTHER_CARD, sure=bool(scene.on_bus))


def no_gpu_here(scene: Scene) -> Finding | None:
    if scene.host.system == "macOS":
        summary, evidence = "macOS has no NVIDIA driver, and no CUDA", [scene.cuda_said]
        fix: Step = ChangeCode("Use the device 'mps' on Apple silicon, or else 'cpu'.")
    elif (
        scene.kernel.bus is None
        or scene.on_bus
        or scene.managed
        or scene.kernel.version
        or scene.host.wsl
        or "nvgpu" in scene.kernel.modules
    ):
        return None
    elif scene.machine.node and scene.advertised:
        summary = f"{scheduler_of(scene.machine.node)} offers {gpus(scene.advertised)}, and the node has none"
        evidence = [seen("PCI bus", "no NVIDIA GPU"), scene.cuda_said]
        return scene.certain(Cause.GPU_NOT_DETECTED, summary, evidence)
    else:
        summary = "this machine has no NVIDIA GPU, and so no driver"
        evidence = [seen("PCI bus", "no NVIDIA GPU"), scene.cuda_said]
        fix = Advice(
            "Choose a GPU under Runtime > Change runtime type."
            if scene.host.colab
            else "Installing a driver or CUDA will not help. If there should be a card, check that it is seated and "
            "powered, enabled in the firmware, or attached to this virtual machine."
        )
    return scene.certain(Cause.DRIVER_MISSING, summary, evidence, [fix, FOR_ANOTHER_CARD])
