"""Why a process sees no GPU, or fewer than it asks for."""

import re

from cudawhy.knowledge.causes import CAUSES
from cudawhy.knowledge.causes.install import OLDER_BUILD
from cudawhy.knowledge.compatibility import card_has_driver_for, driver_serves
from cudawhy.knowledge.tables import dotted
from cudawhy.knowledge.toolkits import oldest_driver
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Signal, Topic
from cudawhy.model.steps import ChangeCode, Inspect, Platform, UpdateDriver
from cudawhy.rules.architecture import card_beyond_help, card_outside_build
from cudawhy.rules.case import Case, explains
from cudawhy.rules.frames import innermost
from cudawhy.rules.installing import WITHOUT_THE_CARD, install_steps
from cudawhy.rules.no_code import without_a_build

_NAME_THE_CARD = (
    "Add --gpu with your card's name (nvidia-smi -L shows it) to get the exact command, and to learn whether any "
    "build runs on it."
)
_FIND_OUT_WHY = Inspect(
    "Run this there. It looks at the build, the driver and the GPU, and gives the fix.", "cudawhy check"
)


@explains("cpu-build")
def cpu_only_build(signals: list[Signal], case: Case) -> list[Finding]:
    return [without_cuda(signals, case)]


def without_cuda(signals: list[Signal], case: Case) -> Finding:
    setup = case.setup
    if hopeless := card_beyond_help(case, signals):
        return hopeless
    summary = (
        f"torch {setup.torch_name} was built without CUDA"
        if setup.cpu_build
        else "the installed torch was built without CUDA"
    )
    fix, next_step = install_steps(setup), None if setup.cards else _NAME_THE_CARD
    fix = fix or (without_a_build(setup) if setup.cards else None)
    if setup.mentions("macOS") and not setup.cards:
        fix, next_step = (
            [
                ChangeCode("torch has no CUDA build for macOS. Use the device 'mps' on Apple silicon, or else 'cpu'."),
                WITHOUT_THE_CARD[1],
            ],
            None,
        )
    printed = bool(signals) and signals[0].key == "cpu-build"
    confidence = Confidence.CERTAIN if printed or setup.cards else Confidence.LIKELY
    facts = setup.origins(Topic.TORCH) if setup.cpu_build else []
    return case.finding(Cause.CPU_ONLY_BUILD, confidence, summary, signals, facts, fix, next_step)


def driver_older_than_build(case: Case, signals: list[Signal]) -> Finding | None:
    setup = case.setup
    if setup.forward_compatible and not case.having("driver-too-old"):
        return None
    if setup.driver and setup.torch_cuda and driver_serves(setup.driver, setup.torch_cuda, setup.system) is False:
        return _old_driver(signals, case, Confidence.CERTAIN if signals else Confidence.LIKELY)
    return None


def _old_driver(signals: list[Signal], case: Case, confidence: Confidence) -> Finding:
    setup = case.setup
    facts = setup.origins(Topic.DRIVER, Topic.TORCH)
    needed = oldest_driver(setup.torch_cuda, setup.system) if setup.torch_cuda else None
    summary = f"{setup.driver_name if setup.driver else 'the driver'} is too old for this torch"
    if needed:
        summary += f", whose CUDA {dotted(setup.torch_cuda)} needs driver {needed[0]} or later"
    for card in setup.capabilities:
        if setup.torch_cuda and not card_has_driver_for(card, setup.torch_cuda):
            summary = (
                f"no driver for {setup.describe(card)} runs CUDA {dotted(setup.torch_cuda)}, so updating the driver "
                "cannot help"
            )
            fix = install_steps(setup) or WITHOUT_THE_CARD
            return case.finding(
                Cause.GPU_TOO_OLD, Confidence.LIKELY, summary, signals, [*facts, *setup.card_origins], fix
            )
    steps = install_steps(setup, intact=True) if setup.driver else None
    updates_driver = any(isinstance(step, UpdateDriver) for step in steps or ())
    update = [] if updates_driver else [one for one in CAUSES[Cause.DRIVER_TOO_OLD].fix if one is not OLDER_BUILD]
    return case.finding(Cause.DRIVER_TOO_OLD, confidence, summary, signals, facts, steps + update if steps else None)


@explains("driver-too-old")
def driver_too_old(signals: list[Signal], case: Case) -> list[Finding]:
    if finding := card_beyond_help(case, signals) or driver_older_than_build(case, signals):
        return [finding]
    if "too old" in signals[0].origin.text or case.setup.driver:
        return [
            _old_driver(signals, case, Confidence.CERTAIN if case.setup.all(Topic.DRIVER_CUDA) else Confidence.LIKELY)
        ]
    # The runtime says the same when there is no driver at all.
    others = case.suspects([Cause.DRIVER_MISSING, Cause.GPU_HIDDEN], signals)
    return [_old_driver(signals, case, Confidence.LIKELY), *others]


def _hidden_by_variable(case: Case, signals: list[Signal]) -> Finding | None:
    count = case.setup.version(Topic.GPU_COUNT)
    for setting in case.setup.all(Topic.VISIBLE_DEVICES):
        devices = setting.value.strip("'\"")
        first = devices.split(",")[0]
        if first in ("", "-1") or (count and count[0] and first.isdecimal() and int(first[:9]) >= count[0]):
            summary = f"CUDA_VISIBLE_DEVICES={devices or '(empty)'} hides every GPU"
            return case.finding(Cause.GPU_HIDDEN, Confidence.LIKELY, summary, signals, [setting.origin])
    return None


@explains("cuda-unavailable", "no-device", "no-driver", "reports-no-cuda")
def no_gpu_in_sight(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup, key = case.setup, signals[0].key
    if hopeless := card_beyond_help(case, signals):
        return [hopeless]
    if (setup.cpu_build or setup.mentions("macOS")) and key in ("cuda-unavailable", "reports-no-cuda"):
        return [without_cuda(signals, case)]
    if finding := _hidden_by_variable(case, signals) or driver_older_than_build(case, signals):
        return [finding]
    driver_runs = bool(setup.all(Topic.DRIVER))
    if setup.platform is Platform.CONTAINER:
        causes = [Cause.GPU_HIDDEN, Cause.DRIVER_MISSING, Cause.DRIVER_STATE_BROKEN]
        return case.candidates(
            causes, signals, Confidence.LIKELY, "the container does not seem to have been given the GPU"
        )
    if key in ("cuda-unavailable", "reports-no-cuda") and not setup.torch_cuda:
        return case.candidates(
            [Cause.CPU_ONLY_BUILD, Cause.GPU_HIDDEN, Cause.DRIVER_MISSING, Cause.DRIVER_TOO_OLD],
            signals,
            summary="torch sees no GPU",
            fix=[_FIND_OUT_WHY] if key == "reports-no-cuda" else None,
        )
    if finding := card_outside_build(case, signals):
        return [finding]
    if driver_runs:
        causes = [Cause.GPU_HIDDEN, Cause.DRIVER_STATE_BROKEN, Cause.DRIVER_LIBRARY_MISMATCH]
        return case.candidates(
            causes, signals, summary="a driver is installed, and torch sees no GPU", facts=setup.origins(Topic.DRIVER)
        )
    if key in ("cuda-unavailable", "reports-no-cuda"):
        return case.candidates(
            [Cause.DRIVER_MISSING, Cause.GPU_HIDDEN, Cause.DRIVER_TOO_OLD],
            signals,
            summary="torch has CUDA, and sees no GPU",
        )
    return None


@explains("invalid-ordinal")
def gpu_number_does_not_exist(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup = case.setup
    traceback = case.traceback_for(signals[0])
    visible = [len(setting.value.strip("'\",").split(",")) for setting in setup.all(Topic.VISIBLE_DEVICES)]
    count = min([*visible[:1], *setup.version(Topic.GPU_COUNT)], default=None)
    processes = setup.version(Topic.PROCESS_COUNT)
    named = re.search(r"(?:cuda:|set_device\(|\.cuda\()(\d{1,3})\b", innermost(traceback, 4))
    facts = setup.origins(Topic.PROCESS_COUNT, Topic.GPU_COUNT, Topic.VISIBLE_DEVICES)
    causes = [Cause.DEVICE_INDEX_INVALID, Cause.GPU_NOT_DETECTED, Cause.GPU_HIDDEN]
    if count and processes and processes[0] > count:
        summary = f"the launcher starts {processes[0]} processes on a node that shows {count} GPU(s)"
        return case.candidates(causes, signals, Confidence.LIKELY, summary, facts)
    if named:
        summary = f"the program asks for cuda:{named[1]}, which this process does not see"
        return case.candidates(causes, signals, Confidence.LIKELY, summary, facts)
    if re.search(r"ray/(?:train|air)/", innermost(traceback, 3)):
        summary = "Ray chose a GPU number that CUDA does not have"
        return case.candidates(
            [Cause.GPU_NOT_DETECTED, *causes],
            signals,
            summary=summary,
            next_step=(
                "Run `nvidia-smi -L` and `sudo dmesg -T` on that node, and pass their output with this log. "
                "Fewer GPUs than Ray advertises, or an Xid, blames the node; "
                "if all are there, look for a cuda:N or CUDA_VISIBLE_DEVICES in the program."
            ),
        )
    return case.candidates(
        causes,
        signals,
        Confidence.LIKELY,
        "the program or its launcher asks for a GPU number that this process does not see",
        facts,
    )


@explains("initialization")
def initialization_in_a_child(signals: list[Signal], case: Case) -> list[Finding] | None:
    traceback = case.traceback_for(signals[0])
    if re.search(
        r"_worker_loop|multiprocessing/|_utils/(?:worker|fetch)|celery|billiard", innermost(traceback, 24)
    ) or case.having("worker-died"):
        return case.candidates(
            [Cause.FORK_AFTER_CUDA_INIT],
            signals,
            Confidence.LIKELY,
            "a forked worker used CUDA after its parent had started it",
        )
    return None


@explains("busy")
def busy_or_broken(signals: list[Signal], case: Case) -> list[Finding] | None:
    if exclusive := case.having("exclusive-mode"):
        summary = "the GPU is in exclusive mode, and another process has it"
        return [case.finding(Cause.GPU_BUSY, Confidence.CERTAIN, summary, signals, [exclusive[0].origin])]
    return None
