"""Writes a `Machine` as JSON, and reads one back."""

import json
from dataclasses import asdict, replace
from typing import Any

import msgspec

from cudawhy.collect.machine.output_path import check_can_write
from cudawhy.injected.probe.files import bytes_of
from cudawhy.model.errors import InputError
from cudawhy.model.machine import DriverLibrary, Machine

FORMAT = 1
_KEY = "cudawhy_snapshot"


def check_destination(path: str) -> None:
    """Before the check, so that its time is not lost. Only an earlier snapshot is overwritten."""
    check_can_write(path, "--save")
    if (opening := bytes_of(path)) and not (opening.lstrip()[:1] == b"{" and f'"{_KEY}"'.encode() in opening):
        raise InputError(f"--save would overwrite {path}, which is no snapshot")


def save_snapshot(machine: Machine, path: str) -> None:
    text = json.dumps({_KEY: FORMAT, "machine": asdict(machine)}, indent=1) + "\n"
    try:
        with open(path, "w", encoding="ascii") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def machine_of(fields: Any) -> Machine:
    """Unknown keys are passed over, so that a later cudawhy may add some without a new format."""
    try:
        machine = msgspec.convert(fields, Machine)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(str(error)) from None
    return replace(machine, nvml=_plausible(machine.nvml), cuda=_plausible(machine.cuda))


def _plausible(library: DriverLibrary | None) -> DriverLibrary | None:
    """A sick GPU may report any number. Then its capability is unknown."""
    gpus = [
        gpu
        if gpu.capability and 0 < gpu.capability[0] < 100 and 0 <= gpu.capability[1] < 10
        else replace(gpu, capability=None)
        for gpu in (library.gpus if library else ())
    ]
    return library and replace(library, gpus=tuple(gpus))


def read_snapshot(text: str, name: str) -> Machine:
    try:
        document = json.loads(text)
        number = document.get(_KEY)
        if isinstance(number, int) and number > FORMAT:
            raise InputError(f"its format is {number}, and this cudawhy reads up to {FORMAT}. Upgrade cudawhy")
        if number != FORMAT or "machine" not in document:
            raise InputError("it has no format number, or no machine")
        return machine_of(document["machine"])
    except json.JSONDecodeError as error:
        reason = f"it is cut short or damaged at line {error.lineno}. Save it again with `cudawhy check --save`"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    raise InputError(f"cannot read the snapshot {name}: {reason}")
