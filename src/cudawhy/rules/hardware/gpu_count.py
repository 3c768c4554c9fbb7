"""Whether every GPU gets from the bus, through the driver and NVML, to CUDA."""

from collections.abc import Iterator
from dataclasses import replace

from cudawhy.engine.entries import Stage
from cudawhy.engine.machine_view import Scene, bus_line, gpus, label, scheduler_of, seen
from cudawhy.engine.registry import MESSAGES, rule
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Evidence, Finding
from cudawhy.model.machine import BusDevice
from cudawhy.model.results import Note, Result
from cudawhy.model.steps import Rerun, SetVariable, Step, UpdateDriver
from cudawhy.rules.devices.hidden_gpus import ASK_SLURM, GIVE_THE_GPUS, VARIABLE, first_invalid
from cudawhy.tables.chips import card_of_device
from cudawhy.tables.drivers import FIRST_WITH_OPEN_MODULE, FIRST_WITHOUT_CLOSED_MODULE
from cudawhy.tables.rows import version


@rule(Stage.GPU_COUNT)
def every_gpu_arrives(scene: Scene) -> Iterator[Result]:
    listed = {gpu.address for gpu in (*scene.managed, *scene.usable)}
    answered = scene.nvml.status == 0 and not scene.nvml.ending
    # NVML gives no address for a GPU that it has lost, and that has a finding of its own.
    nameless = sum(not gpu.address for gpu in scene.nvml.gpus)
    absent = [device for device in scene.on_bus if device.address not in listed]
    for device in absent:
        if not device.answers and device.driver != "vfio-pci" and "bbswitch" not in scene.kernel.modules:
            evidence = [bus_line(device), seen("PCI bus", "its registers read as all ones")]
            # So do those of a laptop's card that is switched off, which no driver has.
            confidence = Confidence.CERTAIN if device.driver == "nvidia" else Confidence.LIKELY
            yield scene.finding(
                Cause.GPU_FELL_OFF_BUS, confidence, MESSAGES["off-bus"].summary, evidence, gpu=device.address
            )
        elif _needs_the_open_module(device, scene) and not scene.fenced:
            yield _wrong_module(device, scene)
        elif scene.kernel.version and device.driver != "nvidia":
            yield from _not_taken(device, scene)
        elif answered and not scene.fenced and len(absent) > nameless:
            yield _missing(device, "the driver has taken a GPU, and cannot start it", scene)
    yield from _between_nvml_and_cuda(scene)
    yield from _as_many_as_expected(scene)


def _tally(scene: Scene) -> Evidence:
    counts = {
        "on the PCI bus": len(scene.on_bus) if scene.kernel.bus is not None and not scene.host.wsl else None,
        "in the driver": len(scene.kernel.gpus) if scene.kernel.version else None,
        "in NVML": sum(not gpu.status for gpu in scene.managed) if scene.nvml.status == 0 else None,
        "in CUDA": len(scene.usable),
    }
    return seen("GPUs", ", ".join(f"{count} {where}" for where, count in counts.items() if count is not None))


def _missing(device: BusDevice, summary: str, scene: Scene) -> Result:
    evidence = [bus_line(device), _tally(scene)]
    return scene.certain(Cause.GPU_NOT_DETECTED, summary, evidence, gpu=device.address)


def _not_taken(device: BusDevice, scene: Scene) -> Iterator[Result]:
    card, number = card_of_device(device.id), scene.kernel.version
    name = f"the {card.name if card else 'GPU'} at {device.address}"
    drivers = scene.setup.with_cards([card] if card else []).drivers
    cause, why = Cause.GPU_TOO_OLD, ""
    if device.driver:
        yield from [Note(f"CUDA cannot use {name}: {device.driver} has it.")] if scene.usable else []
        return
    if card and drivers.too_new(version(number) or (0,)):
        why = f"driver {number} has dropped {name}: the last to run it is {drivers.last}"
    elif card and scene.kernel.open_module and card.capabilities[0] < FIRST_WITH_OPEN_MODULE:
        why = f"the driver's open kernel module cannot run {name}, which needs the proprietary one"
    elif card and not drivers.holds(version(number)):
        cause, why = Cause.DRIVER_TOO_OLD, f"{name} needs driver {drivers.least()} or later, and this is {number}"
    if not why:
        yield _missing(device, "a GPU is on the PCI bus, and the driver has not taken it", scene)
    elif scene.usable:  # as where an old card only drives the screen
        yield Note(f"One card is unused: {why}.")
    else:
        fix = [
            UpdateDriver(
                f"Install driver {drivers}, with the kernel module that this card needs, and reboot.", root=True
            )
        ]
        yield scene.certain(cause, why, [bus_line(device)], fix, gpu=device.address)


def _needs_the_open_module(device: BusDevice, scene: Scene) -> bool:
    card = card_of_device(device.id) if scene.kernel.open_module is False and device.driver in ("", "nvidia") else None
    return card is not None and card.capabilities[0] >= FIRST_WITHOUT_CLOSED_MODULE


def _wrong_module(device: BusDevice, scene: Scene) -> Result:
    card = card_of_device(device.id)
    assert card
    (branch,) = max(version(scene.kernel.version)[:1], scene.setup.with_cards([card]).drivers.first[:1], (0,))
    text = "Install the open one, which runs no card before the GTX 16 and RTX 20 series, and reboot. On Ubuntu:"
    fix = [UpdateDriver(text, f"sudo apt install nvidia-driver-{branch}-open")]
    summary = f"the {card.name} runs only with the driver's open kernel module, and the proprietary one is loaded"
    return scene.certain(Cause.DRIVER_MISSING, summary, [bus_line(device)], fix, gpu=device.address)


def _between_nvml_and_cuda(scene: Scene) -> Iterator[Result]:
    value, present = scene.variables.get(VARIABLE), scene.managed
    if not scene.usable or not present or scene.nvml.ending:
        return
    if any(gpu.mig_devices is not None for gpu in present):
        unsplit = [label(gpu) for gpu in present if gpu.mig_devices == 0]
        yield from (Note(f"{name} is in MIG mode with no instance, so CUDA cannot use it.") for name in unsplit[:2])
    elif value is None:
        shown = {gpu.address for gpu in scene.usable}
        for gpu in present if len(scene.usable) < len(present) else ():
            if gpu.address not in shown and not gpu.status:
                summary = f"nvidia-smi lists {label(gpu)}, and CUDA does not"
                yield scene.likely(Cause.GPU_NOT_DETECTED, summary, [_tally(scene)], gpu=gpu.address)
    elif (entry := first_invalid(value, present)) and not (scene.machine.node and len(present) < scene.expected):
        count = gpus(len(scene.usable))
        yield Note(f"{VARIABLE}={value} gives {count}: '{entry}' names none, and CUDA stops reading there.")


def _as_many_as_expected(scene: Scene) -> Iterator[Result]:
    expected, count = scene.expected, len(scene.usable)
    working = [gpu for gpu in scene.managed if not gpu.status]
    if any(gpu.mig_devices for gpu in working):  # CUDA shows a process only some of the instances
        count = max(count, len(working))
    if not scene.usable or count >= expected:
        return
    summary = f"{expected} GPUs are expected, and CUDA sees {count}"
    if scene.machine.node and scene.advertised == expected != scene.machine.request.expect_gpus:
        summary = f"{scheduler_of(scene.machine.node)} offers {expected} GPUs, and CUDA sees {count}"
    if VARIABLE in scene.variables and len(working) >= expected:
        clear = SetVariable("Clear it, or name all the GPUs in it.", variables={VARIABLE: None})
        fix = [_ask_slurm(expected) if scene.in_slurm_job and scene.given < expected else clear]
        summary, evidence = f"{summary}: {VARIABLE} hides the rest", [_tally(scene), scene.variable(VARIABLE)]
        yield scene.certain(Cause.GPU_HIDDEN, summary, evidence, fix)
    else:
        yield _lost_or_withheld(summary, count, scene)


def _ask_slurm(count: int) -> Step:
    return replace(ASK_SLURM, command=f"srun --gres=gpu:{count} cudawhy check")


def _lost_or_withheld(summary: str, count: int, scene: Scene) -> Finding:
    expected, evidence = scene.expected, [_tally(scene)]
    place = "job" if scene.in_slurm_job else "container" if scene.host.container else "process"
    broken = any(gpu.status for gpu in scene.managed) or any(not device.answers for device in scene.on_bus)
    promised = (
        scene.machine.node and scene.advertised == expected and (broken or not scene.fenced or scene.in_slurm_job)
    )
    if not promised and scene.given == expected:
        summary = f"this {place} was given {expected} GPUs, and CUDA sees {count}"
        return scene.likely(Cause.GPU_NOT_DETECTED, summary, evidence)
    if not promised and scene.fenced and len(scene.on_bus) >= expected and not broken:
        give = GIVE_THE_GPUS.get(scene.host.container, Rerun("Ask for more GPUs."))
        summary += f": the {place} seems to have been given only some"
        fix = [_ask_slurm(expected) if scene.in_slurm_job else give]
        return scene.likely(Cause.GPU_HIDDEN, summary, evidence, fix)
    return scene.certain(Cause.GPU_NOT_DETECTED, summary, evidence)
