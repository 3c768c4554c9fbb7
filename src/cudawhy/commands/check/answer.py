"""Runs the rules of `check`, and ranks what they find: the machine first, then torch, then what is built on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cudawhy.commands.check.machine_faults import machine_faults
from cudawhy.commands.check.stack import stack_of
from cudawhy.engine.add_ons import COMPANIONS, AddOns, add_ons_of
from cudawhy.engine.context import joined
from cudawhy.engine.entries import MACHINE_STAGES, VERSION_STAGES, Stage, Trait
from cudawhy.engine.machine_view import Scene, gpus
from cudawhy.engine.registry import has_trait, layer_of
from cudawhy.engine.report_environment import backdrop_of, blamed_by
from cudawhy.engine.setup import card_in
from cudawhy.model.cause import Cause
from cudawhy.model.checkup import Checkup, Layer
from cudawhy.model.diagnosis import Confidence, Evidence, Finding
from cudawhy.model.facts import Topic, Trust
from cudawhy.model.results import Doubt, Note, Result, findings_in, in_doubt, texts_of
from cudawhy.model.steps import Advice, SetVariable
from cudawhy.repair.wording import worded
from cudawhy.rules.devices.hidden_gpus import VARIABLE
from cudawhy.rules.hardware.kernel_log import xids_unread
from cudawhy.tables.card_suggestions import nearest_cards
from cudawhy.tables.compatibility import machine_code_runs

_MAX_UNCHECKED = 5


def judge(scene: Scene) -> Checkup:
    add_ons = AddOns(add_ons_of(scene))

    def results(*stages: Stage) -> list[Result]:
        return scene.case.results(stages, scene, add_ons)

    of_the_machine = machine_faults(results(*MACHINE_STAGES), scene) if scene.live else list(_elsewhere(scene))
    of_the_build = _as_one_finding(in_doubt(results(*VERSION_STAGES)), scene)
    of_torch = [*of_the_build, *results(Stage.LIBRARIES, Stage.WHEELS)]
    if scene.trial_passed:
        of_torch = [_disproved(result) for result in of_torch]
    if any(has_trait(finding.cause, Trait.NEEDS_NEW_TORCH) for finding in findings_in(of_the_build)):
        of_add_ons = list(_after_a_new_torch(results(Stage.EXTENSIONS, Stage.GPU_CODE)))
    else:
        of_add_ons = results(Stage.EXTENSIONS, Stage.GPU_CODE, Stage.TOOLCHAIN, Stage.OLD_SOURCES)
    every = [*_with_the_trial([*of_the_machine, *of_torch], results(Stage.TRIAL)), *of_add_ons]
    return _checkup(every, stack_of(scene, add_ons), scene)


def _as_one_finding(results: list[Result], scene: Scene) -> list[Result]:
    """The first one's fix is the install that suits every card and the driver."""
    if not (findings := findings_in(results)):
        return results
    first = joined(findings[0], (one.evidence[0] for one in findings[1:] if one.evidence))
    archs, _ = scene.setup.architectures(Topic.TORCH_ARCHS)
    served = [str(gpu.index) for gpu in scene.usable if gpu.capability and machine_code_runs(archs, gpu.capability)]
    if 0 < len(served) < len(scene.usable) and Topic.TORCH_ARCHS in first.topics and VARIABLE not in scene.variables:
        only = SetVariable("To keep this torch, use only the other cards.", variables={VARIABLE: ",".join(served)})
        first = replace(first, fix=(only, *first.fix))
    return [first]


def _checkup(results: Sequence[Result], stack: tuple[Layer, ...], scene: Scene) -> Checkup:
    findings = tuple(_placed(finding, scene) for finding in findings_in(results))
    unexplained = tuple(result for result in results if isinstance(result, Evidence))
    doubts = texts_of(results, Doubt)
    doubts += ["the check was cut short"] if scene.machine.cut_short else []
    notes = [*texts_of(results), *_unchecked(scene)]
    works: bool | None = False
    if findings or unexplained:
        summary = findings[0].summary if findings else "an error that no rule explains"
        notes = [*(f"Undecided: {doubt}." for doubt in doubts), *notes]
    else:
        works, summary = (None, "; ".join(doubts)) if doubts else (True, _all_clear(scene))
    at_fault = blamed_by(findings[0].cause) if findings else ()
    backdrop = backdrop_of(scene.setup, at_fault, **{layer.name: layer.text for layer in stack})
    checkup = Checkup(findings, unexplained, tuple(dict.fromkeys(notes)), works, summary, stack, backdrop=backdrop)
    return worded(checkup, scene.setup)


def _elsewhere(scene: Scene) -> Iterator[Result]:
    for folder in scene.host.stub_folders[:1]:
        yield Note(
            f"LD_LIBRARY_PATH has {folder}, whose libcuda.so.1 is a stub for linking. If it is still there when the "
            "job runs, CUDA will not start."
        )
    for setting in scene.setup.all(Topic.GPU):
        if setting.trust is Trust.FLAG and not card_in(setting):
            yield Doubt(f"the card '{setting.value}' is not in cudawhy's tables")
            near = ", ".join(nearest_cards(setting.value))
            yield Note((f"Nearest names: {near}. " if near else "") + "--gpu also takes a capability, such as 8.6.")


def _disproved(result: Result) -> Result:
    """The trial does not use NCCL."""
    if isinstance(result, Doubt):
        return Note(f"The trial passes, though {result.text}.")
    if not isinstance(result, Finding) or any("nccl" in name for name in result.subjects):
        return result
    if result.confidence is Confidence.CERTAIN and result.cause is not Cause.LIBRARY_CONFLICT:
        return result
    return Note(f"The trial passes, though {result.summary}. Look here first if a job fails in a CUDA library.")


def _with_the_trial(known: list[Result], of_the_trial: Iterable[Result]) -> list[Result]:
    """A failure that a finding foretold is its evidence."""
    for result in of_the_trial:
        for index, other in enumerate(known):
            if isinstance(other, Finding) and isinstance(result, Finding | Evidence) and _foretold(other, result):
                known[index] = joined(other, result.evidence[:1] if isinstance(result, Finding) else [result])
                break
        else:
            known.append(result)
    return known


def _foretold(known: Finding, failure: Finding | Evidence) -> bool:
    if isinstance(failure, Evidence) or layer_of(failure.cause) != "node":
        return layer_of(known.cause) == "install"
    if layer_of(known.cause) == "install":
        return failure.cause is Cause.DRIVER_STATE_BROKEN and known.confidence is Confidence.CERTAIN
    return known.gpu is not None and known.gpu == failure.gpu and not has_trait(known.cause, Trait.SLOWS_ONLY)


def _after_a_new_torch(results: Sequence[Result]) -> Iterator[Result]:
    """Its install brings new companions. Anything else must be rebuilt after it, so no command is given yet."""
    for result in results:
        if not isinstance(result, Finding):
            yield result
        elif not set(result.subjects) & set(COMPANIONS) and result.fix:
            later = Advice("Replace torch first, and run `cudawhy check` again: the command depends on the new torch.")
            yield replace(result, fix=(later,))


def _placed(finding: Finding, scene: Scene) -> Finding:
    host = scene.machine.name if layer_of(finding.cause) == "node" or scene.machine.node else None
    return replace(finding, host=host or None)


def _unchecked(scene: Scene) -> list[str]:
    things = scene.machine.unchecked
    notes = [f"Not checked: {thing}." for thing in things[:_MAX_UNCHECKED]]
    if len(things) > _MAX_UNCHECKED:
        notes.append(f"Not checked: {len(things) - _MAX_UNCHECKED} more, which --save lists.")
    return notes


def _all_clear(scene: Scene) -> str:
    if scene.machine.node:
        return f"no fault shows on its {gpus(len(scene.usable))}"
    torch = f"torch {scene.setup.torch_name}"
    if scene.trial_passed:
        return f"{torch} runs on this machine" + (", though Xids could not be read" if xids_unread(scene) else "")
    cards = " and ".join(map(scene.setup.describe, scene.setup.capabilities)) or "this machine"
    return f"{torch} and its extensions fit {cards}" + (", though no trial was run" if scene.live else "")
