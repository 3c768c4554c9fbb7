"""The driver's kernel module: absent, refused, displaced, or of another version than its libraries."""

import re

from cudawhy.engine.machine_view import MachineView, bus_line, seen
from cudawhy.engine.registry import CAUSES, MESSAGES
from cudawhy.model.diagnosis import Cause, Evidence, Finding
from cudawhy.model.machine import DriverLibrary
from cudawhy.model.steps import Advice, Install, OperateNode, Step
from cudawhy.rules.devices.driver import FIND_THE_CARD
from cudawhy.tables.drivers import FIRST_WITHOUT_CLOSED_MODULE, driver_number
from cudawhy.tables.nvml import CudaError, NvmlError
from cudawhy.tables.paths import folder_of

_CUDA_MISMATCHES = (CudaError.SYSTEM_DRIVER_MISMATCH, CudaError.COMPAT_NOT_SUPPORTED_ON_DEVICE)
_BLOCK_NOUVEAU = (
    "echo 'blacklist nouveau' | sudo tee /etc/modprobe.d/blacklist-nouveau.conf && sudo update-initramfs -u"
)


def _version_of(library: DriverLibrary) -> str:
    number = re.search(r"\.so\.(\d{3,4}\.[\d.]+)$", library.path)
    return number[1] if number else ""


def versions_differ(view: MachineView) -> Finding | None:
    """Only where a library refuses: cuda-compat is another version than the module by design."""
    if view.cuda.status in _CUDA_MISMATCHES:
        library, said = view.cuda, view.cuda_said
    elif view.nvml.status == NvmlError.LIB_RM_VERSION_MISMATCH:
        library, said = view.nvml, view.nvml_said
    else:
        return None
    module, number = view.kernel.version, _version_of(library)
    evidence = [said, seen(library.path, "is the library that loads")]
    evidence += [seen("/proc/driver/nvidia/version", f"kernel module {module}")] if module else []
    summary = MESSAGES["driver-mismatch"].summary
    if module and number:
        summary = f"the loaded kernel module is driver {module}, and the driver's library is {number}"
    if view.usable:
        summary += ". CUDA starts, but nvidia-smi and NCCL do not"
    folder, fix = folder_of(library.path), None
    entries = view.library_path
    # The folder may be reached through a link, as /usr/local/cuda is.
    entry = next((one for one in entries if one.rstrip("/") == folder or ("compat" in one and "compat" in folder)), "")
    if entry and view.nvml.status != NvmlError.LIB_RM_VERSION_MISMATCH:
        fix = [view.without_entry("LD_LIBRARY_PATH", entry)]
        evidence.append(view.variable("LD_LIBRARY_PATH"))
    elif "compat" in folder:
        text = "Remove the cuda-compat package, which this card or driver cannot use."
        fix = [Install(text, "sudo apt purge 'cuda-compat-*'")]
    return view.certain(Cause.DRIVER_LIBRARY_MISMATCH, summary, evidence, fix)


def module_not_loaded(view: MachineView) -> Finding | None:
    kernel, cards = view.kernel, view.on_bus
    if not cards or view.managed or any(card.driver == "nvidia" for card in cards):
        return None
    evidence = [*map(bus_line, cards[:2]), view.cuda_said]
    if all(card.driver in ("vfio-pci", "pci-stub") for card in cards):
        text = "Run the job in that machine, or take the card out of vfio-pci's ids in /etc/modprobe.d and reboot."
        fix: list[Step] = [OperateNode(text, root=True)]
        summary = "the GPU is set aside for a virtual machine"
        return view.certain(Cause.GPU_HIDDEN, summary, evidence, fix)
    if "bbswitch" in kernel.modules and not all(card.answers for card in cards):
        text = "Switch it on, and load the driver."
        fix = [OperateNode(text, "echo ON | sudo tee /proc/acpi/bbswitch && sudo modprobe nvidia")]
        return view.likely(Cause.GPU_HIDDEN, "bbswitch has switched the card off", evidence, fix)
    return _without_a_driver(evidence, view)


def _without_a_driver(evidence: list[Evidence], view: MachineView) -> Finding | None:
    kernel, cards = view.kernel, view.on_bus
    install = [step for step in CAUSES[Cause.DRIVER_MISSING].fix if step is not FIND_THE_CARD] + _which_driver(view)
    if kernel.module_built and kernel.secure_boot and not kernel.version:  # nouveau may have stepped in
        evidence.append(seen("EFI", "Secure Boot is on"))
        summary = "the driver is installed but not loaded, and Secure Boot refuses a module whose key it does not know"
        next_step = "Run `sudo modprobe nvidia`. 'Key was rejected by service' confirms it."
        fix = list(MESSAGES["module-refused"].fix)
        return view.likely(Cause.DRIVER_MISSING, summary, evidence, fix, next_step)
    if any(card.driver == "nouveau" for card in cards):
        block = OperateNode("Keep nouveau from loading, and reboot. On Debian and Ubuntu:", _BLOCK_NOUVEAU)
        fix = [block] if kernel.module_built else [*install, block]
        summary = "the card is run by nouveau, the open driver that has no CUDA"
        return view.certain(Cause.DRIVER_MISSING, summary, evidence, None if view.host.container else fix)
    if kernel.version or "nvidia" in kernel.modules:
        return None
    summary = "the machine has an NVIDIA GPU, and no driver is running"
    if kernel.module_built:
        summary = "the driver is installed, and its kernel module is not loaded"
        install = [OperateNode("Load it. If that fails, its message says why.", "sudo modprobe nvidia")]
    elif kernel.module_built is False and not view.cuda.load_error:
        summary = f"the driver has no module for the running kernel, {view.host.kernel}, as after a kernel update"
    return view.certain(Cause.DRIVER_MISSING, summary, evidence, install)


def _which_driver(view: MachineView) -> list[Step]:
    drivers, cards = view.setup.drivers, view.setup.capabilities
    if drivers.last is not None and not drivers.empty:
        return [Advice(f"Choose a driver no later than {drivers.last}, which is the last to run this card.")]
    if cards and cards[-1] >= FIRST_WITHOUT_CLOSED_MODULE:
        return [Advice(f"This card needs driver {driver_number(drivers.first)} or later, with the open kernel module.")]
    return []
