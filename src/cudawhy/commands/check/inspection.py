"""Looks at this machine."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace

from cudawhy.collect.machine.binaries import BinaryScan
from cudawhy.collect.machine.interpreters import interpreter_for
from cudawhy.collect.machine.run_probe import probe
from cudawhy.collect.machine.trials import run_trials
from cudawhy.commands.options import card_settings, stated_settings
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Machine, Request

_LONGEST_TIMEOUT = 3600


def request_of(
    gpu: str | Iterable[str] | None, driver: str | None, expect_gpus: int | None, trial: bool, timeout: float
) -> Request:
    cards = tuple(setting.value for setting in card_settings(gpu))
    number = next((setting.value for setting in stated_settings(driver=driver)), None)
    if expect_gpus is not None and expect_gpus < 1:
        raise InputError(f"--expect-gpus takes a number from 1 up; got {expect_gpus}")
    if expect_gpus and cards:
        raise InputError("--expect-gpus counts this machine's GPUs, which --gpu leaves aside. Give one or the other")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout takes seconds, above 0 and up to {_LONGEST_TIMEOUT}; got {timeout:g}")
    return Request(cards, number, expect_gpus, trial, timeout)


def inspect_machine(python: str | None, request: Request, progress: Callable[[str], None]) -> Machine:
    interpreter = interpreter_for(python)
    progress("looking at the environment" if request.gpus else "looking at the driver and the environment")
    try:
        project = os.getcwd()
    except OSError:  # the folder has been deleted
        project = None
    machine = probe(interpreter, request, lambda environment: BinaryScan(environment, project).run())
    if request.trial and machine.cuda and machine.cuda.gpus:
        progress("trying each GPU")
        machine = replace(machine, trials=run_trials(machine, interpreter))
    return machine
