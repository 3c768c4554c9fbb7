"""Sends the probe into an interpreter, and makes a `Machine` of its answer."""

import time
from dataclasses import replace

from cudawhy.machine.snapshot import machine_of
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Machine, Request, ToolOutput
from cudawhy.probe.children import ending, run_module, tool

_SLOWEST_START = 10  # seconds that Python gets, however short the timeout for the driver
_PARTS = {
    "modules": "torch's own version",
    "packages": "the installed packages",
    "extension_cache": "torch's extension cache",
    "toolchain": "the toolkit and compiler",
    "nvml": "the GPUs' health, through NVML",
    "cuda": "which GPUs CUDA sees",
    "smi": "nvidia-smi",
    "dcgm": "DCGM",
    "kernel": "the PCI bus and the kernel's modules",
    "kernel_log": "the kernel log",
}


def probe(python: str, request: Request) -> Machine:
    arguments = {"hardware": not request.gpus, "timeout": request.timeout}
    patience = max(request.timeout, _SLOWEST_START)
    try:
        outcome = run_module(python, "survey", arguments, patience, leader=True)
    except OSError as error:
        raise InputError(f"cannot run {python}: {error.strerror or error}") from None
    reports = outcome.reports
    if "python" not in reports:
        lines = outcome.text.splitlines()
        said = next((line for line in lines if line.startswith("Fatal")), lines[-1] if lines else "")
        silent = "it is no Python" if outcome.status == 0 else f"it {ending(outcome)}"
        raise InputError(f"cannot use {python}: {silent if outcome.status is None or not said else said[:300]}")
    failures = reports.pop("failures", None)
    if failures is None:
        failures = {part: f"Python {ending(outcome)}" for part in ("modules", "packages") if part not in reports}
    unchecked = tuple(f"{_PARTS[part]}: {reason}" for part, reason in failures.items())
    taken = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    machine = replace(machine_of(reports), request=request, taken=taken, unchecked=unchecked)
    if machine.smi and machine.smi.status == 0 and not (machine.nvml and machine.nvml.status == 0):
        machine = replace(machine, smi=ToolOutput(**tool(["nvidia-smi", "-q"], request.timeout)))  # in NVML's place
    return machine
