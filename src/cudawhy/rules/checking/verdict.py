"""Runs the rules of `check`, and ranks what they find: the machine first, then torch, then what is built on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cudawhy.knowledge.card_lookup import nearest_cards
from cudawhy.knowledge.causes import CAUSES, LAYER
from cudawhy.knowledge.causes.node import KERNEL_LOG
from cudawhy.model.cause import Cause
from cudawhy.model.checkup import Checkup
from cudawhy.model.diagnosis import Confidence, Evidence, Finding, Step
from cudawhy.model.facts import Topic, Trust
from cudawhy.rules.case import distinct
from cudawhy.rules.checking.counts import every_gpu_arrives, needs_the_open_module
from cudawhy.rules.checking.extensions import built_for_this_torch
from cudawhy.rules.checking.future_builds import future_builds
from cudawhy.rules.checking.gpu_code import code_for_the_cards
from cudawhy.rules.checking.health import gpu_health
from cudawhy.rules.checking.interpreter import aimed
from cudawhy.rules.checking.kernel_log import kernel_log
from cudawhy.rules.checking.libraries import what_torch_loads
from cudawhy.rules.checking.no_gpu import driver_start
from cudawhy.rules.checking.packages import mixed_wheels, two_torches, wheels_off_their_pins
from cudawhy.rules.checking.scene import Outcome, Scene
from cudawhy.rules.checking.stack import stack_of
from cudawhy.rules.checking.torch_build import torch_build
from cudawhy.rules.checking.trial import trials
from cudawhy.rules.fitting.checks import Doubt, Note
from cudawhy.rules.ranking import one_for_each_gpu, sure_first
from cudawhy.rules.setup import card_in

_MAX_EVIDENCE, _MAX_UNCHECKED = 6, 5
_SAY_ONLY_THAT = (Cause.GPU_NOT_DETECTED, Cause.DRIVER_STATE_BROKEN)  # a GPU is gone, and not why
_REPLACES_TORCH = (Cause.CPU_ONLY_BUILD, Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW)
# A cause's own next step is written for someone who has only a log.
_NEXT = {
    **dict.fromkeys(
        (Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW, Cause.DRIVER_TOO_OLD),
        "Run `cudawhy check` on the machine that has the card: its trial decides.",
    ),
    Cause.LIBRARY_CONFLICT: "Install torch into a new environment, and check that one with LD_LIBRARY_PATH unset.",
    Cause.EXTENSION_ABI_MISMATCH: "Import it, and call one of its operators.",
    Cause.GPU_NOT_DETECTED: KERNEL_LOG,
}


def judge(scene: Scene) -> Checkup:
    of_the_machine = list(_machine(scene)) if scene.live else list(_unknown_cards(scene))
    of_the_build = list(torch_build(scene))
    of_torch = [*of_the_build, *what_torch_loads(scene), *mixed_wheels(scene), *wheels_off_their_pins(scene)]
    of_torch += two_torches(scene)
    of_the_trial = list(trials(scene))
    if scene.trial_passed:
        of_torch = [_disproved(outcome) for outcome in of_torch]
    of_add_ons = [*built_for_this_torch(scene), *code_for_the_cards(scene)]
    if any(finding.cause in _REPLACES_TORCH for finding in _findings(of_the_build)):
        of_add_ons = list(_after_a_new_torch(of_add_ons))
    else:
        of_add_ons += future_builds(scene)
    core = _with_the_trial([*_folded(_findings(of_the_machine), scene), *_findings(of_torch)], of_the_trial)
    findings = [_placed(finding, scene) for finding in [*_findings(core), *_findings(of_add_ons)]]
    outcomes = [*of_the_machine, *of_torch, *of_the_trial, *of_add_ons]
    unexplained = tuple(one for one in (*of_the_machine, *core) if isinstance(one, Evidence))
    doubts = [outcome.text for outcome in outcomes if isinstance(outcome, Doubt)]
    notes = [outcome.text for outcome in outcomes if isinstance(outcome, Note)]
    broken = bool(findings or unexplained)
    if broken:
        notes = [*(f"Undecided: {doubt}." for doubt in doubts), *notes]
    return Checkup(
        tuple(findings),
        unexplained,
        tuple(dict.fromkeys([*notes, *_unchecked(scene)])),
        False if broken else None if doubts else True,
        findings[0].summary
        if findings
        else "an error that no rule explains"
        if broken
        else "; ".join(doubts) or _all_clear(scene),
        stack_of(scene),
    )


def _findings(outcomes: Iterable[Outcome]) -> list[Finding]:
    return [outcome for outcome in outcomes if isinstance(outcome, Finding)]


def _machine(scene: Scene) -> Iterator[Outcome]:
    outcomes = [*needs_the_open_module(scene), *driver_start(scene), *every_gpu_arrives(scene), *gpu_health(scene)]
    ours = {gpu.address for gpu in scene.usable}
    chosen = scene.fenced or "CUDA_VISIBLE_DEVICES" in scene.variables
    satisfied = chosen and ours and len(scene.usable) >= (scene.machine.request.expect_gpus or 0)
    switches = {device.address for device in scene.kernel.bus or () if device.kind == "switch"}
    for outcome in [*outcomes, *kernel_log(scene, _findings(outcomes))]:
        bystander = isinstance(outcome, Finding) and satisfied and outcome.gpu and outcome.gpu not in ours | switches
        if isinstance(outcome, Finding) and bystander and not scene.nvml.ending:
            yield Note(f"GPU {outcome.gpu}, which this process does not use, has a fault: {outcome.summary}.")
        else:
            yield outcome


def _unknown_cards(scene: Scene) -> Iterator[Outcome]:
    for setting in scene.setup.all(Topic.GPU):
        if setting.trust is Trust.FLAG and not card_in(setting):
            yield Doubt(f"the card '{setting.value}' is not in cudawhy's tables")
            near = ", ".join(nearest_cards(setting.value))
            yield Note((f"Nearest names: {near}. " if near else "") + "--gpu also takes a capability, such as 8.6.")


def _joined(first: Finding, evidence: Iterable[Evidence]) -> Finding:
    return replace(first, evidence=distinct([*first.evidence, *evidence])[:_MAX_EVIDENCE])


def _folded(findings: list[Finding], scene: Scene) -> list[Finding]:
    """One finding for each GPU. That a GPU is gone becomes evidence for the finding that says why."""
    by_gpu: dict[str, list[Finding]] = {}
    for finding in sorted(sure_first(findings), key=lambda finding: finding.cause in _SAY_ONLY_THAT):
        by_gpu.setdefault(finding.gpu or "", []).append(finding)
    general = by_gpu.pop("", [])
    kept = [finding for group in by_gpu.values() for finding in one_for_each_gpu(group)[:1]]
    usable = {gpu.address for gpu in scene.usable}
    for finding in general:
        for index, other in enumerate(kept):
            gone = other.gpu not in usable and other.cause not in (
                Cause.GPU_OVERHEATED,
                Cause.GPU_HIDDEN,
                Cause.GPU_BUSY,
            )
            lost_twice = other.gpu is None and finding.cause is Cause.GPU_FELL_OFF_BUS
            if (other.cause is finding.cause and (gone or lost_twice)) or (gone and finding.cause in _SAY_ONLY_THAT):
                kept[index] = _joined(other, finding.evidence)
                break
        else:
            kept.append(finding)
    return sure_first(kept)


def _disproved(outcome: Outcome) -> Outcome:
    """The trial does not use NCCL."""
    if not isinstance(outcome, Finding) or any("nccl" in line.text for line in outcome.evidence):
        return outcome
    if outcome.confidence is Confidence.CERTAIN and outcome.cause is not Cause.LIBRARY_CONFLICT:
        return outcome
    return Note(f"The trial passes, though {outcome.summary}. Look here first if a job fails in a CUDA library.")


def _with_the_trial(known: list[Finding], of_the_trial: Sequence[Outcome]) -> list[Outcome]:
    """A failure that a finding foretold is its evidence."""
    rest: list[Outcome] = []
    for outcome in of_the_trial:
        if isinstance(outcome, Finding | Evidence):
            line = outcome.evidence[0] if isinstance(outcome, Finding) else outcome
            index = next((index for index, other in enumerate(known) if _foretold(other, outcome)), None)
            if index is not None:
                known[index] = _joined(known[index], [line])
            elif isinstance(outcome, Finding):
                known.append(outcome)
            else:
                rest.append(outcome)
    return [*known, *rest]


def _foretold(known: Finding, failure: Finding | Evidence) -> bool:
    if LAYER[known.cause] == "install":
        about_the_gpu = isinstance(failure, Finding) and LAYER[failure.cause] == "node"
        return not about_the_gpu or (
            isinstance(failure, Finding)
            and failure.cause is Cause.DRIVER_STATE_BROKEN
            and known.confidence is Confidence.CERTAIN
        )
    return (
        isinstance(failure, Finding)
        and known.gpu is not None
        and known.gpu == failure.gpu
        and known.cause is not Cause.GPU_OVERHEATED
    )


def _after_a_new_torch(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Its install brings new companions. Anything else must be rebuilt after it, so no command is given yet."""
    for outcome in outcomes:
        if not isinstance(outcome, Finding):
            yield outcome
        elif not any(name in outcome.summary for name in ("torchvision", "torchaudio")) and outcome.fix:
            later = Step("Replace torch first, and run `cudawhy check` again: the command depends on the new torch.")
            yield replace(outcome, fix=(later,))


def _placed(finding: Finding, scene: Scene) -> Finding:
    host = scene.host.name if LAYER[finding.cause] == "node" else None
    next_step = _NEXT.get(finding.cause, finding.next) if finding.next == CAUSES[finding.cause].next else finding.next
    return replace(finding, host=host or None, fix=tuple(aimed(finding.fix, scene)), next=next_step)


def _unchecked(scene: Scene) -> list[str]:
    things = scene.machine.unchecked
    more = [f"Not checked: {len(things) - _MAX_UNCHECKED} more, which --save lists."] * (len(things) > _MAX_UNCHECKED)
    return [*(f"Not checked: {thing}." for thing in things[:_MAX_UNCHECKED]), *more]


def _all_clear(scene: Scene) -> str:
    torch = f"torch {scene.setup.torch_name}"
    if scene.trial_passed:
        return f"{torch} runs on this machine"
    cards = " and ".join(map(scene.setup.describe, scene.setup.capabilities)) or "this machine"
    return f"{torch} and its extensions fit {cards}" + (", though no trial was run" if scene.live else "")
