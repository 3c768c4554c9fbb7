"""One machine as the rules see it, with the questions that several of them ask."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement

from cudawhy.engine.context import Context, Fix, Lines, as_evidence
from cudawhy.engine.diagnose import judge_log
from cudawhy.engine.package_requirements import nvidia_pins
from cudawhy.model.diagnosis import Cause, Confidence, Diagnosis, Evidence, Finding
from cudawhy.model.facts import Fact, Origin, Setting, Signal, Topic
from cudawhy.model.machine import BusDevice, DeviceFile, DriverLibrary, Gpu, KernelView, Machine, Node
from cudawhy.model.steps import SetVariable, Step
from cudawhy.tables.chips import card_of_device
from cudawhy.tables.nvml import CudaError, NvmlError, name_of
from cudawhy.tables.rows import version


class Printed(NamedTuple):
    """What the readers of logs found in the text that the probe gathered."""

    kernel: Sequence[tuple[Fact, float | None]]  # each with its age
    smi: Sequence[Fact]
    dcgm: Sequence[Fact]
    trials: Mapping[int, Sequence[Fact]]


def seen(source: str, text: str) -> Evidence:
    return Evidence(source, None, text)


def gpus(count: int) -> str:
    return f"{count or 'no'} GPU{'s' * (count > 1)}"


def label(gpu: Gpu) -> str:
    return f"GPU {gpu.index}" + (f" ({gpu.name})" if gpu.name else "")


def scheduler_of(node: Node) -> str:
    return node.scheduler.capitalize() or "the scheduler"


def bus_line(device: BusDevice) -> Evidence:
    card = card_of_device(device.id)
    name = card.name if card else f"NVIDIA device {device.id}"
    return seen("PCI bus", f"{device.address} {name}, driver in use: {device.driver or 'none'}")


class MachineView:
    def __init__(self, machine: Machine, settings: Sequence[Setting], printed: Printed) -> None:
        self.machine, self.settings, self.printed = machine, settings, printed
        self.context = Context(settings, checked=True)
        self.setup = self.context.setup
        python = machine.python
        self.setup.shell = self.setup.shell._replace(
            python="" if python.active else python.executable,
            prefix=python.prefix if python.installer == "conda" and not python.active else "",
            conda=python.conda if python.conda in ("mamba", "micromamba") else "conda",
            managed=python.managed,
        )
        self.host, self.variables = machine.host, machine.host.variables
        self.kernel = machine.kernel or KernelView()
        self.nvml, self.cuda = machine.nvml or DriverLibrary(), machine.cuda or DriverLibrary()
        self.torch = machine.module("torch")
        self.live = not machine.request.gpus

    @cached_property
    def usable(self) -> list[Gpu]:
        """Those that a job would see."""
        return [gpu for gpu in self.cuda.gpus if not gpu.status]

    @cached_property
    def managed(self) -> list[Gpu]:
        """Those that nvidia-smi would list, in working order or not."""
        return [gpu for gpu in self.nvml.gpus if gpu.status != NvmlError.NO_PERMISSION]

    @property
    def in_slurm_job(self) -> bool:
        return "SLURM_JOB_ID" in self.variables

    @property
    def fenced(self) -> bool:
        """The host may have GPUs that are rightly kept from this process."""
        some_denied = not all(file.usable for file in self.card_files)
        # On a host, even a GPU that failed to start has its file. With most of them absent, this is no host.
        most_absent = 0 < 2 * len(self.card_files) <= sum(device.driver == "nvidia" for device in self.on_bus)
        return bool(self.host.container or self.host.colab) or self.in_slurm_job or some_denied or most_absent

    @cached_property
    def card_files(self) -> list[DeviceFile]:
        return [file for file in self.kernel.device_files if file.path[-1:].isdigit()]

    @cached_property
    def given(self) -> int:
        """How many GPUs the scheduler or the container gave this process to use. 0 where that is unknown."""
        listed = self.variables.get("CUDA_VISIBLE_DEVICES")
        if any(gpu.mig_devices is not None for gpu in self.managed) or "MIG-" in (listed or ""):
            return 0
        if self.in_slurm_job:
            allocated = next(iter(version(self.variables.get("SLURM_GPUS_ON_NODE", ""))), 0)
            return min(allocated, len(listed.split(","))) if listed else 0
        files = sum(file.usable for file in self.card_files)
        return files if self.fenced and listed is None and files <= len(self.on_bus) else 0

    @property
    def expected(self) -> int:
        return max(self.machine.request.expect_gpus or 0, self.given, self.advertised)

    @cached_property
    def advertised(self) -> int:
        """How many GPUs the scheduler would give a job on this node. 0 where that is unknown, or counts shares."""
        node = self.machine.node
        if not node or any(gpu.mig_devices is not None for gpu in self.managed):
            return 0
        if self.in_slurm_job and (allocated := version(self.variables.get("SLURM_GPUS_ON_NODE", ""))):
            return min(allocated[0], node.advertised or allocated[0]) if node.scheduler != "slurm" else allocated[0]
        count, whole = node.advertised or 0, len(self.usable)
        # Time-slicing offers each GPU several times. GPUs that vanished from the bus too would be counted again.
        shared = node.scheduler == "kubernetes" and 0 < whole == len(self.on_bus) and count % whole == 0
        return min(count, whole) if shared else count

    @property
    def trial_passed(self) -> bool:
        """On every kind of card, so torch itself is proven."""
        passed = {trial.index for trial in self.machine.trials if trial.passed}
        proven = {gpu.capability for gpu in self.usable if gpu.index in passed}
        return bool(proven) and all(gpu.capability in proven for gpu in self.usable)

    @property
    def cuda_said(self) -> Evidence:
        """Where it has no GPU to show."""
        status = self.cuda.status
        said = f"cuInit: {name_of(status, CudaError)}" if status else f"it counts {gpus(len(self.usable))}"
        return seen("CUDA", self.cuda.load_error or said)

    @property
    def nvml_said(self) -> Evidence:
        """Where it failed to start."""
        assert self.nvml.status
        return seen("NVML", f"nvmlInit: {name_of(self.nvml.status, NvmlError)}")

    @property
    def library_path(self) -> list[str]:
        return self.variables.get("LD_LIBRARY_PATH", "").split(":")

    @cached_property
    def nvidia_pins(self) -> dict[str, Requirement]:
        return nvidia_pins(self.machine)

    @cached_property
    def on_bus(self) -> list[BusDevice]:
        return [device for device in self.kernel.bus or () if device.kind == "gpu"]

    def lines_on(self, *topics: Topic) -> list[Evidence]:
        return [as_evidence(origin) for origin in self.setup.origins(*topics)]

    def variable(self, name: str) -> Evidence:
        return seen("environment", f"{name}={self.variables.get(name, '')}")

    def finding(
        self,
        cause: Cause,
        confidence: Confidence,
        summary: str,
        evidence: Lines,
        fix: Fix = None,
        next_step: str | None = None,
        gpu: str = "",
    ) -> Finding:
        return replace(self.context.finding(cause, confidence, summary, (), evidence, fix, next_step), gpu=gpu or None)

    def certain(self, cause: Cause, summary: str, evidence: Lines, fix: Fix = None, gpu: str = "") -> Finding:
        return self.finding(cause, Confidence.CERTAIN, summary, evidence, fix, None, gpu)

    def likely(
        self, cause: Cause, summary: str, evidence: Lines, fix: Fix = None, next_step: str | None = None, gpu: str = ""
    ) -> Finding:
        return self.finding(cause, Confidence.LIKELY, summary, evidence, fix, next_step, gpu)

    def read(self, facts: Iterable[Fact]) -> Diagnosis:
        """What `explain` says of text that the probe gathered."""
        return judge_log(Context([*self.setup.all(Topic.PLATFORM), *facts], checked=True))

    def catalogued(self, key: str, evidence: Evidence, gpu: str = "") -> Finding:
        """What `explain` says of the message that nvidia-smi would print for this."""
        signal = Signal(Origin(evidence.source, None, evidence.text), key, gpu=gpu or None)
        return self.context.as_catalogued([signal])[0]

    def first_on_the_library_path(self, text: str, folder: str) -> Step:
        rest = '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        return SetVariable(text, f"export LD_LIBRARY_PATH={self.setup.shell.word(folder)}{rest}", terminal=True)

    def without_entry(self, name: str, entry: str) -> Step:
        """The loader reads its variables once, so a notebook's kernel cannot change them for itself."""
        separator = " " if name == "LD_PRELOAD" else ":"
        entries = self.variables.get(name, "").replace(separator, ":").replace(";", ":").split(":")
        rest = ":".join(one for one in entries if one and one.rstrip("/") != entry.rstrip("/"))
        command = f"export {name}={self.setup.shell.word(rest)}" if rest else f"unset {name}"
        where = "the terminal that starts Jupyter" if self.setup.shell.kind == "notebook" else "this shell"
        text = f"Take {entry or 'the empty entry'} out of {name} in {where}"
        return SetVariable(
            f"{text}, and in the profile, module or Dockerfile that puts it there.", command, terminal=True
        )
