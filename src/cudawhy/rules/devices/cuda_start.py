"""Why CUDA sees no GPU at all. The reasons are tried from the deepest, and the first that holds is the answer."""

import re
from collections.abc import Iterator

from cudawhy.engine.machine_view import MachineView, gpus, seen
from cudawhy.engine.registry import CAUSES, MESSAGES, Stage, rule
from cudawhy.model.diagnosis import Cause, Finding, certain_if
from cudawhy.model.results import Doubt, Result
from cudawhy.model.steps import Inspect, Install, KernelLogAdvice, OperateNode, Platform, Rerun, Step
from cudawhy.rules.devices.hidden_gpus import hidden_by_the_place, hidden_by_the_variable, no_gpu_here
from cudawhy.rules.devices.kernel_module import module_not_loaded, versions_differ
from cudawhy.tables.nvml import CudaError, FabricState, NvmlError
from cudawhy.tables.paths import folder_of

_WSL_LIBRARIES = "/usr/lib/wsl/"
# Failures of cuInit that reloading the driver does not cure.
_OF_THEIR_OWN: dict[int | None, tuple[Cause, str, Step]] = {
    CudaError.NOT_FOUND: (  # `report-wsl-symbol`
        Cause.LIBRARY_MISSING,
        "a part of the driver is missing, as where a container's runtime is older than the driver",
        Install(
            "Update Docker Desktop to 4.31 or later, or the NVIDIA Container Toolkit to 1.14.4 or later.", root=True
        ),
    ),
    CudaError.MPS_CONNECTION_FAILED: (
        Cause.GPU_BUSY,
        "CUDA cannot reach MPS, the service that shares this GPU among processes",
        OperateNode("Start it as this user, with the same CUDA_MPS_PIPE_DIRECTORY.", "nvidia-cuda-mps-control -d"),
    ),
    CudaError.OUT_OF_MEMORY: (
        Cause.HOST_OUT_OF_MEMORY,
        "CUDA cannot reserve the addresses that it needs to start",
        Rerun("Lift any limit on virtual memory, and try with one GPU in CUDA_VISIBLE_DEVICES.", "ulimit -v unlimited"),
    ),
}


@rule(Stage.DRIVER_START)
def driver_start(view: MachineView) -> Iterator[Result]:
    if stuck := _stuck(view):
        yield stuck
    elif view.machine.cuda is None:
        yield Doubt("CUDA could not be asked for its GPUs")
    elif not view.usable:
        reasons = (
            _libcuda_off_the_path,
            _wrong_libcuda,
            versions_differ,
            module_not_loaded,
            hidden_by_the_place,
            no_gpu_here,
            hidden_by_the_variable,
            _fabric,
            _mig,
            _no_libcuda,
            _by_status,
        )
        yield next(finding for reason in reasons if (finding := reason(view)))
    elif mismatch := versions_differ(view):
        yield mismatch


def _stuck(view: MachineView) -> Finding | None:
    timeout, smi = view.machine.request.timeout, view.machine.smi
    cut_off = f"gave no answer in {timeout:g} s, and was cut off"
    libraries = [(name, one) for name, one in (("NVML", view.nvml), ("CUDA", view.cuda)) if one.ending]
    evidence = [seen(name, f"{one.call} {cut_off if one.ending == 'hung' else one.ending}") for name, one in libraries]
    evidence += [seen(smi.command, cut_off)] if smi and smi.status is None else []
    if not evidence:
        return None
    gpu = next((one.gpu for _, one in libraries if one.gpu), "")
    if libraries and all(one.ending != "hung" for _, one in libraries):
        summary, next_step = "the driver's library crashes when it is called", None
    else:
        summary = "the driver does not answer" if libraries else "nvidia-smi hangs"
        given = view.machine.node.timeout if view.machine.node else timeout
        next_step = KernelLogAdvice(
            f"Rerun with --timeout {4 * given:g}, as a node with many idle GPUs is slow to wake them. If it still "
            "hangs, `sudo dmesg -T | cudawhy` says why."
        )
    return view.likely(Cause.DRIVER_STATE_BROKEN, summary, evidence, None, next_step, gpu)


def _libcuda_off_the_path(view: MachineView) -> Finding | None:
    if not (view.cuda.load_error and view.host.libcuda_folders):
        return None
    folder = view.host.libcuda_folders[0]
    evidence = [view.cuda_said, seen(folder, "has libcuda.so.1"), view.variable("LD_LIBRARY_PATH")]
    fix = [view.first_on_the_library_path("Add it, before Python starts.", folder)]
    summary = f"the driver's libraries are in {folder}, where the loader does not look"
    return view.certain(Cause.LIBRARY_MISSING, summary, evidence, fix)


def _wrong_libcuda(view: MachineView) -> Finding | None:
    cuda = view.cuda
    evidence = [view.cuda_said, seen(cuda.path, "loaded as libcuda.so.1")]
    if cuda.status == CudaError.STUB_LIBRARY:
        text = "Delete that libcuda.so.1, or take its folder off the loader's path. Stubs are only for linking."
        fix: list[Step] = [Install(text)]
        if entry := next((one for one in view.library_path if "/stubs" in one or one == folder_of(cuda.path)), ""):
            fix, evidence = (
                [view.without_entry("LD_LIBRARY_PATH", entry)],
                [*evidence, view.variable("LD_LIBRARY_PATH")],
            )
        summary = MESSAGES["stub-driver"].summary
        return view.certain(Cause.LIBRARY_CONFLICT, summary, evidence, fix)
    # A Linux driver's library has its whole version in its name. WSL's is libcuda.so.1 or .1.1.
    if view.host.wsl and re.search(r"\.so\.\d{3}", cuda.path) and not cuda.path.startswith(_WSL_LIBRARIES):
        text = "Remove the Linux driver's packages: WSL uses the driver of Windows."
        fix = [
            Install(text, "sudo apt purge 'libnvidia-compute-*'"),
            OperateNode("Restart WSL, from PowerShell.", "wsl --shutdown"),
        ]
        summary = "a Linux driver's libcuda is loaded in place of WSL's own"
        return view.likely(Cause.LIBRARY_CONFLICT, summary, evidence, fix)
    return None


def _fabric(view: MachineView) -> Finding | None:
    if view.cuda.status != CudaError.SYSTEM_NOT_READY:
        return None
    waiting = [gpu for gpu in view.managed if gpu.fabric_state in (FabricState.NOT_STARTED, FabricState.IN_PROGRESS)]
    switches = [device for device in view.kernel.bus or () if device.kind == "switch"]
    evidence = [view.cuda_said]
    evidence += [seen("NVML", f"{gpus(len(waiting))} still waiting to join the fabric")] if waiting else []
    evidence += [seen("PCI bus", f"{len(switches)} NVSwitch chip(s)")] if switches else []
    confidence = certain_if(waiting or switches)
    return view.finding(Cause.FABRIC_MANAGER_DOWN, confidence, MESSAGES["system-not-ready"].summary, evidence)


def _mig(view: MachineView) -> Finding | None:
    if not view.managed or any(gpu.mig_devices != 0 for gpu in view.managed):
        return None
    text = "Turn MIG off, to get the whole GPU back. It needs root, and may need a reset."
    sizes = "Or list the sizes of instance, and make some with `nvidia-smi mig -cgi ID -C`."
    fix = [OperateNode(text, "sudo nvidia-smi -mig 0"), Inspect(sizes, "nvidia-smi mig -lgip")]
    evidence = [seen("NVML", "MIG mode is enabled, with no MIG device"), view.cuda_said]
    summary = "the GPU is in MIG mode, which splits it into instances, and this process has none"
    return view.certain(Cause.GPU_HIDDEN, summary, evidence, fix)


def _no_libcuda(view: MachineView) -> Finding | None:
    if not view.cuda.load_error:
        return None
    if not (view.kernel.version or view.managed):
        summary = "no NVIDIA driver is installed"
        return view.likely(Cause.DRIVER_MISSING, summary, [view.cuda_said])
    number = view.kernel.version or view.nvml.version
    branch = number.partition(".")[0]
    summary = "the driver is running, but its CUDA library is not installed, or not where the loader looks"
    text = f"Install the libraries of driver {number}. On Debian the package is libcuda1; on Ubuntu:"
    fix: list[Step] = [Install(text, f"sudo apt install libnvidia-compute-{branch}")]
    if view.setup.platform is not Platform.LINUX or not branch.isdecimal():
        fix = list(CAUSES[Cause.DRIVER_MISSING].fix)
    return view.certain(Cause.LIBRARY_MISSING, summary, [view.cuda_said], fix)


def _by_status(view: MachineView) -> Finding:
    nvml, evidence = view.nvml, [view.cuda_said]
    if nvml.status:
        evidence.append(view.nvml_said)
    if nvml.status == NvmlError.UNKNOWN and view.host.container:
        return view.catalogued("nvml-unknown", evidence[-1])
    if nvml.status == NvmlError.DRIVER_NOT_LOADED:
        return view.likely(Cause.DRIVER_MISSING, "no NVIDIA driver is running", evidence)
    if not view.managed and view.cuda.status in (0, CudaError.NO_DEVICE):
        return view.likely(Cause.GPU_NOT_DETECTED, MESSAGES["no-devices-found"].summary, evidence)
    if view.cuda.status in _OF_THEIR_OWN:
        cause, summary, step = _OF_THEIR_OWN[view.cuda.status]
        return view.likely(cause, summary, evidence, [step], "Run `cudawhy check` again after that.")
    has_uvm = any(file.path.endswith("-uvm") for file in view.kernel.device_files)
    if view.kernel.version and not has_uvm:
        where = " Do that on the host, and start the container again." if view.host.container else ""
        fix = [OperateNode(f"Load it, and make its device file.{where}", "sudo nvidia-modprobe -u -c 0")]
        evidence.append(seen("/dev/nvidia-uvm", "does not exist"))
        return view.likely(Cause.DRIVER_STATE_BROKEN, MESSAGES["uvm"].summary, evidence, fix)
    return view.likely(Cause.DRIVER_STATE_BROKEN, MESSAGES["unknown-at-start"].summary, evidence)
