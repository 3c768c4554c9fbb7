"""What the trial's failures mean. Its errors go through the rules of `explain`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudawhy.engine.machine_view import MachineView, seen
from cudawhy.engine.registry import Stage, layer_of, rule
from cudawhy.model.diagnosis import Cause, Confidence, Evidence, Finding
from cudawhy.model.facts import Topic
from cudawhy.model.machine import Gpu, Trial
from cudawhy.model.results import Doubt, Note, Result
from cudawhy.model.steps import Inspect
from cudawhy.model.text import some
from cudawhy.tables.compatibility import machine_code_runs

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


@rule(Stage.TRIAL)
def trials(view: MachineView) -> Iterator[Result]:
    skipped: dict[str, list[str]] = {}
    for trial in view.machine.trials:
        if trial.skipped:
            skipped.setdefault(trial.skipped, []).append(f"cuda:{trial.index}")
    yield from (Note(f"No trial on {some(names, 8)}: {reason}.") for reason, names in skipped.items())
    yield from (_failure(trial, view) for trial in failed(view.machine.trials))


def _failure(trial: Trial, view: MachineView) -> Result:
    gpu = next((gpu for gpu in view.usable if gpu.index == trial.index), None)
    address, line = gpu.address if gpu and trial.step != _IMPORT else "", trial_line(trial)
    archs, _ = view.setup.architectures(Topic.TORCH_ARCHS)
    if trial.wrong_by:
        return _wrong_result(trial, address, view)
    if trial.ending == "hung" and archs and gpu and gpu.capability and not machine_code_runs(archs, gpu.capability):
        return Doubt("the trial was cut off while the driver may still have been compiling torch's PTX")
    if trial.ending == "hung" and trial.step == _IMPORT:
        return replace(line, remark="A slow network disk can do this. Rerun with a larger --timeout to tell.")
    if "out of memory" in trial.output.lower() and not (trial.ending or _has_room(gpu, view)):
        return Note(f"No trial on cuda:{trial.index}: its memory is full.")
    return _by_its_error(trial, address, view) or _by_its_step(trial, address, view)


def _in_a_library(trial: Trial, view: MachineView) -> bool:
    return trial.step in ("matrix product", "convolution") and not any(one.passed for one in view.machine.trials)


def _wrong_result(trial: Trial, address: str, view: MachineView) -> Finding:
    test = Inspect("Do not trust results from this GPU. Take it out of service, and test it.", "dcgmi diag -r 3")
    cause, fix = (Cause.LIBRARY_BUG, None) if _in_a_library(trial, view) else (Cause.GPU_MEMORY_FAILURE, [test])
    next_step = "Run `cudawhy check` with another release of torch. If it still differs, the GPU is faulty."
    summary = f"a {trial.step} on cuda:{trial.index} gives a wrong result"
    return view.likely(cause, summary, [trial_line(trial)], fix, next_step, address)


def _by_its_error(trial: Trial, address: str, view: MachineView) -> Finding | None:
    """The trial is small and right, so no cause in the program can hold. A mere suspect is worth less than its step."""
    facts = [*view.settings, *view.printed.trials.get(trial.index, ())]
    for one in view.read(facts).findings if trial.output and not trial.ending else ():
        if layer_of(one.cause) != "program" and one.confidence is not Confidence.POSSIBLE:
            evidence = (trial_line(trial), *(line for line in one.evidence if line.source != "trial"))
            gpu = address if layer_of(one.cause) == "node" else ""
            return replace(one, location=None, evidence=evidence, gpu=gpu or None)
    return None


def _by_its_step(trial: Trial, address: str, view: MachineView) -> Result:
    line = trial_line(trial)
    if trial.step == _IMPORT and not trial.ending:
        return line
    if trial.step == _IMPORT or (_in_a_library(trial, view) and trial.ending != "hung"):
        what = "importing torch" if trial.step == _IMPORT else f"a small {trial.step}"
        summary = f"{what} crashes the process" if trial.ending else f"{what} fails, though torch's own kernels run"
        return view.likely(Cause.LIBRARY_CONFLICT, summary, [line])
    summary = f"cuda:{trial.index} {'hangs' if trial.ending == 'hung' else 'fails'} in the trial's {trial.step}"
    return view.likely(Cause.DRIVER_STATE_BROKEN, summary, [line], gpu=address)


def _has_room(seen_by_cuda: Gpu | None, view: MachineView) -> bool:
    gpu = view.machine.health_of(seen_by_cuda) if seen_by_cuda else None
    return gpu is not None and gpu.mig_devices is None and (gpu.free_memory or 0) > _AMPLE
