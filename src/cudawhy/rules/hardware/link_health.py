"""The links between GPUs, and the NVSwitch fabric."""

import re
from collections.abc import Iterator

from cudawhy.engine.machine_view import MachineView, label, seen
from cudawhy.model.diagnosis import Cause
from cudawhy.model.machine import Gpu
from cudawhy.model.results import Result
from cudawhy.model.text import some
from cudawhy.tables.nvml import FabricState

# Cards that go into a slot. Their links are down unless a bridge joins them.
_IN_A_SLOT = re.compile(r"(?i)PCIe|NVL\b|RTX|Quadro|TITAN|\bA[348]0\b")


def link_health(view: MachineView) -> Iterator[Result]:
    if not view.usable:
        return
    if refused := [gpu for gpu in view.managed if gpu.fabric_state == FabricState.COMPLETED and gpu.fabric_status]:
        evidence = [seen("NVML", f"{label(gpu)}: fabric status {gpu.fabric_status}") for gpu in refused[:2]]
        summary = f"{some([label(gpu) for gpu in refused], 1)} failed to join the NVSwitch fabric"
        yield view.likely(Cause.FABRIC_MANAGER_DOWN, summary, evidence)
    # Behind a switch all GPUs have the same links. Bridged cards and cloud slices rightly differ.
    gpus = _behind_a_switch(view)
    if gpus and not any(gpu.links_up for gpu in gpus):
        evidence = [seen("NVML", f"{some([label(gpu) for gpu in gpus], 1)}: no NVLink is up")]
        summary = "no GPU has an NVLink up, though NVSwitches join them"
        next_step = "Run `systemctl status nvidia-fabricmanager` on the host: that service brings the links up."
        yield view.likely(Cause.NVLINK_FAILURE, summary, evidence, None, next_step)
    for gpu in gpus:
        most = max(other.links_up for other in gpus if other.name == gpu.name)
        if gpu.links_up < most:
            text = f"{label(gpu)}: {gpu.links_up} NVLinks are up, and {most} on its neighbours"
            yield view.catalogued("nvlink", seen("NVML", text), gpu.address)


def links_are_unconnected(view: MachineView) -> bool:
    """Those that are down lead nowhere, so that is no fault."""
    gpus = _whole(view)
    counts = {gpu.links_up for gpu in gpus}
    some_bridged = len(counts) == 2 and all(_IN_A_SLOT.search(gpu.name) for gpu in gpus)
    return 0 in counts and (len(counts) == 1 or some_bridged) and not _behind_a_switch(view)


def _whole(view: MachineView) -> list[Gpu]:
    """MIG takes a GPU's links down."""
    return [gpu for gpu in view.managed if not gpu.status and gpu.mig_devices is None]


def _behind_a_switch(view: MachineView) -> list[Gpu]:
    gpus = [gpu for gpu in _whole(view) if gpu.links_up or not _IN_A_SLOT.search(gpu.name)]
    # A virtual machine may not see the switches. If it has one GPU, that has no peer to be linked to.
    in_a_fabric = len(gpus) > 1 and any(gpu.fabric_state for gpu in gpus)
    return gpus if in_a_fabric or any(device.kind == "switch" for device in view.kernel.bus or ()) else []
