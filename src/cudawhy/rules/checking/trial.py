"""What the trial's failures mean. Its errors go through the rules of `explain`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudawhy.knowledge.causes import LAYER
from cudawhy.knowledge.compatibility import machine_code_runs
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Evidence
from cudawhy.model.facts import Topic
from cudawhy.model.machine import Gpu, Trial
from cudawhy.model.steps import Inspect
from cudawhy.model.wording import some
from cudawhy.rules.checking.scene import Outcome, Scene, seen
from cudawhy.rules.diagnose import diagnose
from cudawhy.rules.fitting.checks import Doubt, Note

_IMPORT = "import torch"
_AMPLE = 4 << 30


def failed(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial.passed and not trial.skipped]


def trial_line(trial: Trial) -> Evidence:
    if trial.wrong_by:
        what = f"differs from the CPU's result by {trial.wrong_by}"
    elif trial.ending == "hung":
        what = "gave no answer, and was cut off"
    else:
        errors = [line for line in trial.output.splitlines() if "Error" in line and not line.startswith(" ")]
        what = trial.ending or (errors[-1] if errors else trial.output.rpartition("\n")[2])[:300]
    return seen("trial" if trial.step == _IMPORT else f"trial on cuda:{trial.index}", f"{trial.step}: {what}")


def trials(scene: Scene) -> Iterator[Outcome]:
    skipped: dict[str, list[str]] = {}
    for trial in scene.machine.trials:
        if trial.skipped:
            skipped.setdefault(trial.skipped, []).append(f"cuda:{trial.index}")
    yield from (Note(f"No trial on {some(names, 8)}: {reason}.") for reason, names in skipped.items())
    for trial in failed(scene.machine.trials):
        yield from _failure(trial, scene)


def _failure(trial: Trial, scene: Scene) -> Iterator[Outcome]:
    gpu = next((gpu for gpu in scene.usable if gpu.index == trial.index), None)
    address, line = gpu.address if gpu and trial.step != _IMPORT else "", trial_line(trial)
    others_pass = any(other.passed for other in scene.machine.trials)
    in_a_library = trial.step in ("matrix product", "convolution") and not others_pass
    archs, _ = scene.setup.architectures(Topic.TORCH_ARCHS)
    explained = diagnose([*scene.settings, *scene.printed.trials.get(trial.index, ())]).findings if trial.output else ()
    # The trial is small and right, so no cause in the program can hold, and a mere suspect is worth less than its step.
    explained = tuple(
        one for one in explained if LAYER[one.cause] != "program" and one.confidence is not Confidence.POSSIBLE
    )
    if trial.wrong_by:
        cause = Cause.LIBRARY_BUG if in_a_library else Cause.GPU_MEMORY_FAILURE
        fix = [Inspect("Do not trust results from this GPU. Take it out of service, and test it.", "dcgmi diag -r 3")]
        next_step = "Run `cudawhy check` with another release of torch. If it still differs, the GPU is faulty."
        summary = f"a {trial.step} on cuda:{trial.index} gives a wrong result"
        yield scene.finding(
            cause, Confidence.LIKELY, summary, [line], None if in_a_library else fix, next_step, address
        )
    elif trial.ending == "hung" and archs and gpu and gpu.capability and not machine_code_runs(archs, gpu.capability):
        yield Doubt("the trial was cut off while the driver may still have been compiling torch's PTX")
    elif trial.ending == "hung" and trial.step == _IMPORT:
        yield replace(line, remark="A slow network disk can do this. Rerun with a larger --timeout to tell.")
    elif "out of memory" in line.text.lower() and not _has_room(gpu, scene):
        yield Note(f"No trial on cuda:{trial.index}: its memory is full.")
    elif explained and not trial.ending:
        first = explained[0]
        on_this_gpu = address if LAYER[first.cause] == "node" else ""
        facts = [one for one in first.evidence if one.source != "trial"]
        yield replace(first, location=None, evidence=(line, *facts), gpu=on_this_gpu or None)
    elif trial.step == _IMPORT and not trial.ending:
        yield line
    elif trial.step == _IMPORT or (in_a_library and trial.ending != "hung"):
        what = "importing torch" if trial.step == _IMPORT else f"a small {trial.step}"
        summary = f"{what} crashes the process" if trial.ending else f"{what} fails, though torch's own kernels run"
        yield scene.finding(Cause.LIBRARY_CONFLICT, Confidence.LIKELY, summary, [line])
    else:
        summary = f"cuda:{trial.index} {'hangs' if trial.ending == 'hung' else 'fails'} in the trial's {trial.step}"
        yield scene.finding(Cause.DRIVER_STATE_BROKEN, Confidence.LIKELY, summary, [line], gpu=address)


def _has_room(seen_by_cuda: Gpu | None, scene: Scene) -> bool:
    gpu = scene.machine.health_of(seen_by_cuda) if seen_by_cuda else None
    return gpu is not None and gpu.mig_devices is None and (gpu.free_memory or 0) > _AMPLE
