"""Runs the rules of `check`, and ranks what they find: the machine first, then torch, then what is built on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cudawhy.knowledge.card_suggestions import nearest_cards
from cudawhy.knowledge.causes import CAUSES, LAYER
from cudawhy.knowledge.causes.node import KERNEL_LOG
from cudawhy.model.cause import Cause
from cudawhy.model.checkup import Checkup, Layer
from cudawhy.model.diagnosis import Confidence, Evidence, Finding
from cudawhy.model.facts import Topic, Trust
from cudawhy.model.steps import Advice
from cudawhy.rules.checking.add_ons import add_ons_of
from cudawhy.rules.checking.extensions import built_for_this_torch
from cudawhy.rules.checking.future_builds import future_builds
from cudawhy.rules.checking.gpu_code import code_for_the_cards
from cudawhy.rules.checking.kernel_log import xids_unread
from cudawhy.rules.checking.libraries import what_torch_loads
from cudawhy.rules.checking.machine_faults import machine_faults
from cudawhy.rules.checking.old_extensions import unported_sources
from cudawhy.rules.checking.packages import mixed_wheels, two_torches, wheels_off_their_pins
from cudawhy.rules.checking.scene import Outcome, Scene, findings_in, gpus, joined
from cudawhy.rules.checking.stack import stack_of
from cudawhy.rules.checking.torch_build import torch_build
from cudawhy.rules.checking.trial import trials
from cudawhy.rules.environment import backdrop_of, blamed_by
from cudawhy.rules.fitting.checks import Doubt, Note
from cudawhy.rules.job_commands import worded
from cudawhy.rules.setup import card_in

_MAX_UNCHECKED = 5
_OF_ITS_LIBRARIES = (what_torch_loads, mixed_wheels, wheels_off_their_pins, two_torches)
_REPLACES_TORCH = (Cause.CPU_ONLY_BUILD, Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW)
# A cause's own next step is written for someone who has only a log.
_NEXT = {
    **dict.fromkeys(
        (Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW, Cause.DRIVER_TOO_OLD),
        "Run `cudawhy check` on the machine that has the card: its trial decides.",
    ),
    Cause.LIBRARY_CONFLICT: "Install torch into a new environment, and check that one with no other CUDA on the path.",
    Cause.EXTENSION_ABI_MISMATCH: "Import it, and call one of its operators.",
    Cause.GPU_NOT_DETECTED: KERNEL_LOG,
}


def judge(scene: Scene) -> Checkup:
    of_the_machine = machine_faults(scene) if scene.live else list(_elsewhere(scene))
    of_the_build = list(torch_build(scene))
    of_torch = [*of_the_build, *(outcome for rule in _OF_ITS_LIBRARIES for outcome in rule(scene))]
    if scene.trial_passed:
        of_torch = [_disproved(outcome) for outcome in of_torch]
    add_ons = list(add_ons_of(scene))
    of_add_ons = [*built_for_this_torch(scene, add_ons), *code_for_the_cards(scene, add_ons)]
    if any(finding.cause in _REPLACES_TORCH for finding in findings_in(of_the_build)):
        of_add_ons = list(_after_a_new_torch(of_add_ons))
    else:
        of_add_ons += [*future_builds(scene), *unported_sources(scene, findings_in(of_add_ons))]
    outcomes = [*_with_the_trial([*of_the_machine, *of_torch], trials(scene)), *of_add_ons]
    return _checkup(outcomes, stack_of(scene, add_ons), scene)


def _checkup(outcomes: Sequence[Outcome], stack: tuple[Layer, ...], scene: Scene) -> Checkup:
    findings = tuple(_placed(finding, scene) for finding in findings_in(outcomes))
    unexplained = tuple(outcome for outcome in outcomes if isinstance(outcome, Evidence))
    doubts = [outcome.text for outcome in outcomes if isinstance(outcome, Doubt)]
    doubts += ["the check was cut short"] if scene.machine.cut_short else []
    notes = [*(outcome.text for outcome in outcomes if isinstance(outcome, Note)), *_unchecked(scene)]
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


def _elsewhere(scene: Scene) -> Iterator[Outcome]:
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


def _disproved(outcome: Outcome) -> Outcome:
    """The trial does not use NCCL."""
    if not isinstance(outcome, Finding) or any("nccl" in line.text for line in outcome.evidence):
        return outcome
    if outcome.confidence is Confidence.CERTAIN and outcome.cause is not Cause.LIBRARY_CONFLICT:
        return outcome
    return Note(f"The trial passes, though {outcome.summary}. Look here first if a job fails in a CUDA library.")


def _with_the_trial(known: list[Outcome], of_the_trial: Iterable[Outcome]) -> list[Outcome]:
    """A failure that a finding foretold is its evidence."""
    for outcome in of_the_trial:
        for index, other in enumerate(known):
            if isinstance(other, Finding) and isinstance(outcome, Finding | Evidence) and _foretold(other, outcome):
                known[index] = joined(other, outcome.evidence[:1] if isinstance(outcome, Finding) else [outcome])
                break
        else:
            known.append(outcome)
    return known


def _foretold(known: Finding, failure: Finding | Evidence) -> bool:
    if isinstance(failure, Evidence) or LAYER[failure.cause] != "node":
        return LAYER[known.cause] == "install"
    if LAYER[known.cause] == "install":
        return failure.cause is Cause.DRIVER_STATE_BROKEN and known.confidence is Confidence.CERTAIN
    return known.gpu is not None and known.gpu == failure.gpu and known.cause is not Cause.GPU_OVERHEATED


def _after_a_new_torch(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Its install brings new companions. Anything else must be rebuilt after it, so no command is given yet."""
    for outcome in outcomes:
        if not isinstance(outcome, Finding):
            yield outcome
        elif not any(name in outcome.summary for name in ("torchvision", "torchaudio")) and outcome.fix:
            later = Advice("Replace torch first, and run `cudawhy check` again: the command depends on the new torch.")
            yield replace(outcome, fix=(later,))


def _placed(finding: Finding, scene: Scene) -> Finding:
    host = scene.machine.name if LAYER[finding.cause] == "node" or scene.machine.node else None
    next_step = _NEXT.get(finding.cause, finding.next) if finding.next == CAUSES[finding.cause].next else finding.next
    return replace(finding, host=host or None, next=next_step)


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
