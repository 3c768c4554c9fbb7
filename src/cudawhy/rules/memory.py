"""Exhausted memory, the GPU's or the host's: who holds it decides what helps."""

import re
from dataclasses import replace

from cudawhy.knowledge.causes import CAUSES
from cudawhy.knowledge.causes.program import LOOK_FOR_OTHERS, SMALLER_BATCH
from cudawhy.knowledge.messages.entry import Role
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Level, Signal
from cudawhy.model.steps import ChangeCode, Inspect, Platform, Rerun, SetVariable
from cudawhy.rules.case import Case, explains
from cudawhy.rules.timeline import rebooted_since, role_of

_KERNEL_WORDING = re.compile(r"Kill(?:ed)? process \d|invoked oom-killer|oom-kill:constraint")
_JOB_PROCESS = re.compile(r"(?i)python|pt_\w+|torch|ray::|vllm")
_GIB = {"by": 2.0**-30, "ki": 2.0**-20, "mi": 2.0**-10, "gi": 1.0, "ti": 1024.0}
_CONTEXT_GIB = 1.5  # what CUDA itself may hold outside torch's allocator
_ABSURD = 200  # times the card
_LARGE_CARD_GIB = 192  # where a paste was cut before the card's size
_FIND_THE_OTHERS = Inspect("Find them, and stop them or choose a free GPU with CUDA_VISIBLE_DEVICES.", "nvidia-smi")


def _gib(signal: Signal, *names: str) -> float | None:
    for name in names:
        if size := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(by|[kmgt]i)\w+", signal.values.get(name, "").lower()):
            return float(size[1]) * _GIB[size[2]]
    return None


def _sizes(pattern: str, text: str) -> list[float]:
    found = re.findall(pattern.replace("{size}", r"(\d{1,15}(?:\.\d+)?) ([KMGT]i)B"), text)
    return [float(number) * _GIB[unit.lower()] for number, unit in found]


@explains("memory-taken")
def taken_before_the_start(signals: list[Signal], case: Case) -> list[Finding] | None:
    try:
        free, total = (float(signals[0].values[name]) for name in ("left", "capacity"))
        share = int(free / total * 100 - 1) / 100
    except (KeyError, ValueError, ZeroDivisionError):
        return None
    summary = f"{total - free:.1f} of the GPU's {total:.1f} GiB were taken before vLLM started, by other processes"
    lower = Rerun(f"Or ask only for what is free, if the model fits in that: pass --gpu-memory-utilization {share}.")
    fix = [_FIND_THE_OTHERS, *([lower] if share >= 0.1 else [])]
    return [case.finding(Cause.OUT_OF_MEMORY, Confidence.CERTAIN, summary, signals, fix=fix)]


@explains("out-of-memory")
def without_figures(signals: list[Signal], case: Case) -> list[Finding] | None:
    return [] if case.having("torch-out-of-memory") else None


@explains("torch-out-of-memory")
def who_holds_the_memory(signals: list[Signal], case: Case) -> list[Finding]:
    signal = signals[0]
    wanted, total, free = _gib(signal, "wanted"), _gib(signal, "total", "old_total"), _gib(signal, "free", "old_free")
    allocated, spare, reserved = (
        _gib(signal, "allocated", "old_allocated"),
        _gib(signal, "spare"),
        _gib(signal, "reserved"),
    )
    if spare is None and reserved is not None and allocated is not None:
        spare = reserved - allocated if reserved >= allocated else reserved  # torch 1.3 and older print the spare part
    figures = signal.values.get("figures", "")
    allowed = next(iter(_sizes("{size} allowed;", figures)), None)
    summary = f"the GPU's memory ran out on a request for {signal.values['wanted']}"
    fix = list(CAUSES[Cause.OUT_OF_MEMORY].fix)
    if wanted and total and wanted > total:
        summary = f"one tensor of {signal.values['wanted']} is larger than the whole GPU ({total:.1f} GiB)"
        fix = [
            ChangeCode(
                "Freeing memory cannot help. Check the shapes at that line for an unintended broadcast, or "
                "shrink the batch, sequence or image."
            )
        ]
    elif allowed and wanted and free is not None and free >= wanted:
        summary = (
            f"this process may use only {allowed:.1f} GiB of the GPU and has reached that cap, with "
            f"{free:.1f} GiB still free"
        )
        fix = [
            ChangeCode(
                "Raise or remove the cap. It comes from torch.cuda.set_per_process_memory_fraction() in the program or "
                "its framework, or from per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF."
            ),
            SMALLER_BATCH,
        ]
    elif total and free is not None and allocated is not None and spare is not None:
        beside_torch = total - free - allocated - spare
        # In a container torch cannot tell which pid is its own, and lists every process alike.
        listed = _sizes(r"Process \d+ has {size}", figures)
        lists_only_itself = len(listed) == 1 and allocated > 0 and listed[0] >= allocated + spare
        own = next(iter(_sizes(r"this process has {size}", figures)), listed[0] if lists_only_itself else None)
        libraries = own - allocated - spare if own else 0
        if libraries > max(0.3 * total, _CONTEXT_GIB, beside_torch - libraries):
            summary = (
                f"the GPU is full, and {libraries:.1f} of its {total:.1f} GiB are held in this very process by another "
                "library than torch"
            )
            fix = [
                SetVariable(
                    "Find what else in the program uses the GPU, such as TensorFlow, JAX, onnxruntime, CuPy or a "
                    "serving engine, and keep it on the CPU or limit it. TensorFlow and JAX take most of the card "
                    "unless this is set:",
                    variables={"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                )
            ]
        elif (others := beside_torch - libraries) > max(0.3 * total, _CONTEXT_GIB):
            summary = (
                f"the GPU is full, and about {others:.1f} of its {total:.1f} GiB are held outside this job's "
                "tensors, most likely by other processes"
            )
            fix = [_FIND_THE_OTHERS, SMALLER_BATCH]
        else:
            summary += f", with {allocated:.1f} of {total:.1f} GiB in this job's tensors"
            fix.remove(LOOK_FOR_OTHERS)
            if wanted and spare > max(wanted, 0.1 * total) and case.setup.platform is not Platform.WINDOWS:
                option = "max_split_size_mb:128" if "old_total" in signal.values else "expandable_segments:True"
                fix.insert(
                    0,
                    SetVariable(
                        f"{spare:.1f} GiB are reserved but too fragmented to use. Set this before the job starts.",
                        variables={"PYTORCH_CUDA_ALLOC_CONF": option},
                    ),
                )
    if wanted and wanted > _ABSURD * (total or _LARGE_CARD_GIB):
        step = (
            "So large a size may be garbage. If the shapes are right, look for an earlier error or a stale extension."
        )
        return [case.finding(Cause.OUT_OF_MEMORY, Confidence.LIKELY, summary, signals, fix=fix, next_step=step)]
    return [case.finding(Cause.OUT_OF_MEMORY, Confidence.CERTAIN, summary, signals, fix=fix)]


def is_kernel_kill(signal: Signal) -> bool:
    return signal.key == "oom-killer" and bool(_KERNEL_WORDING.search(signal.origin.text))


def unrelated_kills(case: Case) -> list[Signal]:
    """The kernel's log holds every kill since boot. They are not the job's if that died in another way."""
    kills = list(filter(is_kernel_kill, case.signals))
    other_death = any(run.crash or run.stopped for run in case.runs.values()) or any(
        signal.level is Level.ERROR and role_of(signal) in (Role.FAULT, Role.SYMPTOM) and signal.key != "oom-killer"
        for signal in case.signals
    )
    if other_death and not case.having("killed"):
        return kills
    return [signal for signal in kills if rebooted_since(signal.origin, case.boots)]


@explains("oom-killer")
def whose_kill(signals: list[Signal], case: Case) -> list[Finding]:
    unrelated = {id(signal) for signal in unrelated_kills(case)}
    own = [signal for signal in signals if id(signal) not in unrelated]
    if not own:
        return []
    proven = case.having("killed") or any(
        not _KERNEL_WORDING.search(signal.origin.text) or _JOB_PROCESS.search(signal.origin.text) for signal in own
    )
    (finding,) = case.as_catalogued(own)
    return [
        finding
        if proven
        else replace(finding, confidence=Confidence.LIKELY, next="Check that the process it names was your job's.")
    ]
