"""Sends the probe into an interpreter, and makes a `Machine` of its answer."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from cudawhy.collect.machine.snapshot import machine_of
from cudawhy.injected.probe.children import ending, run_module, tool
from cudawhy.model.errors import InputError
from cudawhy.model.machine import TORCH_VERSION, Machine, Request, ToolOutput

_SLOWEST_START = 10  # seconds that Python gets, however short the timeout for the driver
_ENVIRONMENT = {
    "modules": TORCH_VERSION,
    "packages": "the installed packages",
    "extension_cache": "torch's extension cache",
}
_BUILD_TOOLS = {"toolchain": "the toolkit and compiler"}
_HARDWARE = {
    "nvml": "the GPUs' health, through NVML",
    "cuda": "which GPUs CUDA sees",
    "smi": "nvidia-smi",
    "dcgm": "DCGM",
    "kernel": "the PCI bus and the kernel's modules",
    "kernel_log": "the kernel log",
}
_DECISIVE = {"modules", "packages", "cuda", "kernel"}
# What a node is asked by `preflight`, which reads no binaries and builds nothing.
ON_A_NODE = {
    **{part: _ENVIRONMENT[part] for part in ("modules", "packages")},
    "libraries": "a preloaded NCCL",
    **_HARDWARE,
}


def probe(python: str, request: Request, meanwhile: Callable[[Machine], Machine]) -> Machine:
    """A driver takes seconds to wake its GPUs, so `meanwhile` works on the environment in that time."""
    slow_parts = _BUILD_TOOLS if request.gpus else _BUILD_TOOLS | _HARDWARE
    answers: list[Machine | Exception] = []

    def ask_slowly() -> None:
        try:
            answers.append(_with_nvidia_smi(_asked(python, request, slow_parts)))
        except Exception as error:
            answers.append(error)

    thread = threading.Thread(target=ask_slowly, daemon=True)  # a pool would make Ctrl-C wait for a hung driver
    thread.start()
    machine = meanwhile(_asked(python, request, _ENVIRONMENT))
    thread.join()
    if isinstance(slow := answers[0], Exception):
        raise slow
    found = {part: getattr(slow, part) for part in slow_parts}
    unchecked = (*slow.unchecked, *machine.unchecked)
    return replace(machine, **found, unchecked=unchecked, cut_short=slow.cut_short or machine.cut_short)


def _asked(python: str, request: Request, parts: Mapping[str, str]) -> Machine:
    arguments = {"wanted": list(parts), "timeout": request.timeout}
    patience = max(request.timeout, _SLOWEST_START)
    try:
        child = run_module(python, "survey", arguments, patience, leader=True)
    except OSError as error:
        raise InputError(f"cannot run {python}: {error.strerror or error}") from None
    reports = child.reports
    if "python" not in reports:
        lines = child.text.splitlines()
        said = next((line for line in lines if line.startswith("Fatal")), lines[-1] if lines else "")
        silent = "it is no Python" if child.status == 0 else f"it {ending(child)}"
        raise InputError(f"cannot use {python}: {silent if child.status is None or not said else said[:300]}")
    failures = reports.pop("failures", None)
    if failures is None:
        failures = {part: f"Python {ending(child)}" for part in parts if part not in reports}
    return machine_from(reports, failures, parts, request)


def machine_from(reports: object, failures: Mapping[str, str], parts: Mapping[str, str], request: Request) -> Machine:
    unchecked = tuple(f"{parts.get(part, part)}: {reason}" for part, reason in failures.items())
    taken = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    cut_short = not _DECISIVE.isdisjoint(failures)
    return replace(machine_of(reports), request=request, taken=taken, unchecked=unchecked, cut_short=cut_short)


def _with_nvidia_smi(machine: Machine) -> Machine:
    """Its full report stands in for an NVML that does not start."""
    if machine.smi and machine.smi.status == 0 and not (machine.nvml and machine.nvml.status == 0):
        machine = replace(machine, smi=ToolOutput(**tool(["nvidia-smi", "-q"], machine.request.timeout)))
    return machine
