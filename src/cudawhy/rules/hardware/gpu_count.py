"""Whether every GPU gets from the bus, through the driver and NVML, to CUDA."""

from collections.abc import Iterator
from dataclasses import replace

from cudawhy.engine.machine_view import MachineView, bus_line, gpus, label, scheduler_of, seen
from cudawhy.engine.registry import MESSAGES, Stage, rule
from cudawhy.model.diagnosis import Cause, Evidence, Finding, certain_if
from cudawhy.model.machine import BusDevice
from cudawhy.model.results import Note, Result
from cudawhy.model.steps import Rerun, SetVariable, Step, UpdateDriver
from cudawhy.rules.devices.hidden_gpus import ASK_SLURM, GIVE_THE_GPUS, VARIABLE, first_invalid
from cudawhy.tables.chips import card_of_device
from cudawhy.tables.drivers import FIRST_WITH_OPEN_MODULE, FIRST_WITHOUT_CLOSED_MODULE
from cudawhy.tables.rows import version


@rule(Stage.GPU_COUNT)
def every_gpu_arrives(view: MachineView) -> Iterator[Result]:
    listed = {gpu.address for gpu in (*view.managed, *view.usable)}
    answered = view.nvml.status == 0 and not view.nvml.ending
    # NVML gives no address for a GPU that it has lost, and that has a finding of its own.
    nameless = sum(not gpu.address for gpu in view.nvml.gpus)
    absent = [device for device in view.on_bus if device.address not in listed]
    for device in absent:
        if not device.answers and device.driver != "vfio-pci" and "bbswitch" not in view.kernel.modules:
            evidence = [bus_line(device), seen("PCI bus", "its registers read as all ones")]
            # So do those of a laptop's card that is switched off, which no driver has.
            confidence = certain_if(device.driver == "nvidia")
            yield view.finding(
                Cause.GPU_FELL_OFF_BUS, confidence, MESSAGES["off-bus"].summary, evidence, gpu=device.address
            )
        elif _needs_the_open_module(device, view) and not view.fenced:
            yield _wrong_module(device, view)
        elif view.kernel.version and device.driver != "nvidia":
            yield from _not_taken(device, view)
        elif answered and not view.fenced and len(absent) > nameless:
            yield _missing(device, "the driver has taken a GPU, and cannot start it", view)
    yield from _between_nvml_and_cuda(view)
    yield from _as_many_as_expected(view)


def _tally(view: MachineView) -> Evidence:
    counts = {
        "on the PCI bus": len(view.on_bus) if view.kernel.bus is not None and not view.host.wsl else None,
        "in the driver": len(view.kernel.gpus) if view.kernel.version else None,
        "in NVML": sum(not gpu.status for gpu in view.managed) if view.nvml.status == 0 else None,
        "in CUDA": len(view.usable),
    }
    return seen("GPUs", ", ".join(f"{count} {where}" for where, count in counts.items() if count is not None))


def _missing(device: BusDevice, summary: str, view: MachineView) -> Result:
    evidence = [bus_line(device), _tally(view)]
    return view.certain(Cause.GPU_NOT_DETECTED, summary, evidence, gpu=device.address)


def _not_taken(device: BusDevice, view: MachineView) -> Iterator[Result]:
    card, number = card_of_device(device.id), view.kernel.version
    name = f"the {card.name if card else 'GPU'} at {device.address}"
    drivers = view.setup.with_cards([card] if card else []).drivers
    cause, why = Cause.GPU_TOO_OLD, ""
    if device.driver:
        yield from [Note(f"CUDA cannot use {name}: {device.driver} has it.")] if view.usable else []
        return
    if card and drivers.too_new(version(number) or (0,)):
        why = f"driver {number} has dropped {name}: the last to run it is {drivers.last}"
    elif card and view.kernel.open_module and card.capabilities[0] < FIRST_WITH_OPEN_MODULE:
        why = f"the driver's open kernel module cannot run {name}, which needs the proprietary one"
    elif card and not drivers.holds(version(number)):
        cause, why = Cause.DRIVER_TOO_OLD, f"{name} needs driver {drivers.least()} or later, and this is {number}"
    if not why:
        yield _missing(device, "a GPU is on the PCI bus, and the driver has not taken it", view)
    elif view.usable:  # as where an old card only drives the screen
        yield Note(f"One card is unused: {why}.")
    else:
        text = f"Install driver {drivers}, with the kernel module that this card needs, and reboot."
        fix = [UpdateDriver(text, root=True)]
        yield view.certain(cause, why, [bus_line(device)], fix, gpu=device.address)


def _needs_the_open_module(device: BusDevice, view: MachineView) -> bool:
    card = card_of_device(device.id) if view.kernel.open_module is False and device.driver in ("", "nvidia") else None
    return card is not None and card.capabilities[0] >= FIRST_WITHOUT_CLOSED_MODULE


def _wrong_module(device: BusDevice, view: MachineView) -> Result:
    card = card_of_device(device.id)
    assert card
    (branch,) = max(version(view.kernel.version)[:1], view.setup.with_cards([card]).drivers.first[:1], (0,))
    text = "Install the open one, which runs no card before the GTX 16 and RTX 20 series, and reboot. On Ubuntu:"
    fix = [UpdateDriver(text, f"sudo apt install nvidia-driver-{branch}-open")]
    summary = f"the {card.name} runs only with the driver's open kernel module, and the proprietary one is loaded"
    return view.certain(Cause.DRIVER_MISSING, summary, [bus_line(device)], fix, gpu=device.address)


def _between_nvml_and_cuda(view: MachineView) -> Iterator[Result]:
    value, present = view.variables.get(VARIABLE), view.managed
    if not view.usable or not present or view.nvml.ending:
        return
    if any(gpu.mig_devices is not None for gpu in present):
        unsplit = [label(gpu) for gpu in present if gpu.mig_devices == 0]
        yield from (Note(f"{name} is in MIG mode with no instance, so CUDA cannot use it.") for name in unsplit[:2])
    elif value is None:
        shown = {gpu.address for gpu in view.usable}
        for gpu in present if len(view.usable) < len(present) else ():
            if gpu.address not in shown and not gpu.status:
                summary = f"nvidia-smi lists {label(gpu)}, and CUDA does not"
                yield view.likely(Cause.GPU_NOT_DETECTED, summary, [_tally(view)], gpu=gpu.address)
    elif (entry := first_invalid(value, present)) and not (view.machine.node and len(present) < view.expected):
        count = gpus(len(view.usable))
        yield Note(f"{VARIABLE}={value} gives {count}: '{entry}' names none, and CUDA stops reading there.")


def _as_many_as_expected(view: MachineView) -> Iterator[Result]:
    expected, count = view.expected, len(view.usable)
    working = [gpu for gpu in view.managed if not gpu.status]
    if any(gpu.mig_devices for gpu in working):  # CUDA shows a process only some of the instances
        count = max(count, len(working))
    if not view.usable or count >= expected:
        return
    summary = f"{expected} GPUs are expected, and CUDA sees {count}"
    if view.machine.node and view.advertised == expected != view.machine.request.expect_gpus:
        summary = f"{scheduler_of(view.machine.node)} offers {expected} GPUs, and CUDA sees {count}"
    if VARIABLE in view.variables and len(working) >= expected:
        clear = SetVariable("Clear it, or name all the GPUs in it.", variables={VARIABLE: None})
        fix = [_ask_slurm(expected) if view.in_slurm_job and view.given < expected else clear]
        summary, evidence = f"{summary}: {VARIABLE} hides the rest", [_tally(view), view.variable(VARIABLE)]
        yield view.certain(Cause.GPU_HIDDEN, summary, evidence, fix)
    else:
        yield _lost_or_withheld(summary, count, view)


def _ask_slurm(count: int) -> Step:
    return replace(ASK_SLURM, command=f"srun --gres=gpu:{count} cudawhy check")


def _lost_or_withheld(summary: str, count: int, view: MachineView) -> Finding:
    expected, evidence = view.expected, [_tally(view)]
    place = "job" if view.in_slurm_job else "container" if view.host.container else "process"
    broken = any(gpu.status for gpu in view.managed) or any(not device.answers for device in view.on_bus)
    promised = view.machine.node and view.advertised == expected and (broken or not view.fenced or view.in_slurm_job)
    if not promised and view.given == expected:
        summary = f"this {place} was given {expected} GPUs, and CUDA sees {count}"
        return view.likely(Cause.GPU_NOT_DETECTED, summary, evidence)
    if not promised and view.fenced and len(view.on_bus) >= expected and not broken:
        give = GIVE_THE_GPUS.get(view.host.container, Rerun("Ask for more GPUs."))
        summary += f": the {place} seems to have been given only some"
        fix = [_ask_slurm(expected) if view.in_slurm_job else give]
        return view.likely(Cause.GPU_HIDDEN, summary, evidence, fix)
    return view.certain(Cause.GPU_NOT_DETECTED, summary, evidence)
