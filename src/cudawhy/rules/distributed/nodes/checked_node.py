"""One node's snapshot with its own result, and the few facts by which nodes are compared."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from cudawhy.model.checkup import Checkup
from cudawhy.model.machine import Gpu, Machine
from cudawhy.repair.node_isolation import Scheduler
from cudawhy.tables.libraries import stem_of


@dataclass
class CheckedNode:
    name: str  # no other visit has it
    machine: Machine
    checkup: Checkup

    @property
    def answered(self) -> bool:
        return not (self.machine.node and self.machine.node.silence)

    @property
    def cordoned(self) -> bool:
        return bool(self.machine.node and self.machine.node.cordoned)

    @property
    def scheduler(self) -> Scheduler | None:
        node = self.machine.node
        name = node.scheduler if node else "slurm" if "SLURM_JOB_ID" in self.machine.host.variables else ""
        return next((one for one in Scheduler if one.value == name), None)

    @cached_property
    def usable(self) -> list[Gpu]:
        return [gpu for gpu in self.machine.cuda.gpus if not gpu.status] if self.machine.cuda else []

    @property
    def fitted(self) -> int:
        """The GPUs in the machine, whoever may use them."""
        kernel, nvml = self.machine.kernel, self.machine.nvml
        on_bus = sum(device.kind == "gpu" for device in (kernel and kernel.bus) or ())
        return max(on_bus, len(nvml.gpus) if nvml else 0, len(self.usable))

    @cached_property
    def card(self) -> str:
        return ", ".join(name for name, _ in Counter(gpu.name for gpu in self.usable).most_common())

    @property
    def driver(self) -> str:
        nvml, kernel = self.machine.nvml, self.machine.kernel
        return (nvml.version if nvml else "") or (kernel.version if kernel else "")

    @cached_property
    def torch(self) -> str:
        module = self.machine.module("torch")
        if not module:
            return ""
        return module.version or next((one.version for one in self.machine.packages if one.name == "torch"), "")

    @cached_property
    def nccl(self) -> str:
        """The copy that loads, where that is known, and else the wheel's. Other copies are built into torch."""
        loaded = (one.version for one in self.machine.libraries if stem_of(one.name) == "nccl" and "." in one.version)
        torch = self.machine.module("torch")
        wheel = f"nvidia-nccl-cu{torch.cuda.partition('.')[0]}" if torch else ""
        installed = (one.version for one in self.machine.packages if one.name == wheel)
        return ".".join((next(loaded, "") or next(installed, "")).split(".")[:3])
