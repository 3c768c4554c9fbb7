"""Whether this torch fits the cards and the driver, by the rules that `explain` and `compat` use."""

from collections.abc import Iterator
from dataclasses import replace

from cudawhy.knowledge.cards import generation_of
from cudawhy.knowledge.compatibility import cuda_predates, machine_code_runs
from cudawhy.knowledge.tables import dotted, sm
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Topic
from cudawhy.model.steps import SetVariable
from cudawhy.rules.architecture import card_outside_build
from cudawhy.rules.checking.gpu_code import ptx_too_new, torch_kernels
from cudawhy.rules.checking.scene import Outcome, Scene
from cudawhy.rules.commands import driver_step
from cudawhy.rules.fitting.checks import Doubt, Fault, Note, driver_and_cards, known_defects
from cudawhy.rules.installing import install_steps
from cudawhy.rules.visibility import cpu_only_build, driver_older_than_build


def torch_build(scene: Scene) -> Iterator[Outcome]:
    setup, torch = scene.setup, scene.torch
    if not scene.live or scene.machine.request.driver:
        for fault in driver_and_cards(setup):
            if isinstance(fault, Fault):
                fix = [driver_step(setup.drivers, setup)]
                yield scene.finding(fault.cause, Confidence.CERTAIN, fault.summary, setup.origins(*fault.topics), fix)
    if torch is None and scene.machine.node:
        option = "--image" if scene.machine.node.scheduler == "kubernetes" else "--python"
        yield Note(f"Not checked: torch, which {scene.machine.python.executable} lacks. Name the job's with {option}.")
    elif torch is None:
        name = setup.cards[0].name if setup.cards else "NAME"
        yield Doubt(f"torch is not installed for {scene.machine.python.executable}")
        other = scene.machine.python.nearby or "PATH"
        yield Note(
            f'Check another with `--python {other}`, or learn what to install from `cudawhy compat --gpu "{name}"`.'
        )
    elif torch.cuda == "None" or setup.cpu_build:
        yield from _without_cuda(scene)
    elif found := list(filter(None, (_for_the_cards(scene), _for_the_driver(scene)))):
        # Both fixes are the one install that suits the card and the driver.
        yield found[0] if len(found) == 1 else replace(found[0], evidence=found[0].evidence + found[1].evidence[:1])
    else:
        yield from _how_it_runs(scene)


def _without_cuda(scene: Scene) -> Iterator[Outcome]:
    assert scene.torch
    setup = scene.setup
    if scene.host.system == "macOS" and scene.live:
        return
    finding = (cpu_only_build([], scene.case) or [])[0]
    if finding.cause is Cause.CPU_ONLY_BUILD:
        maker = {"hip": "for AMD's GPUs", "xpu": "for Intel's GPUs"}.get(scene.torch.other_gpu, "without CUDA")
        summary = f"torch {setup.torch_name} was built {maker}"
        evidence = tuple(scene.lines_on(Topic.TORCH))
        finding = replace(finding, confidence=Confidence.CERTAIN, summary=summary, evidence=evidence, next=None)
    yield finding


def _for_the_cards(scene: Scene) -> Finding | None:
    setup = scene.setup
    if finding := card_outside_build(scene.case, []):
        measured = bool(setup.all(Topic.TORCH_ARCHS)) and all(len(card.capabilities) == 1 for card in setup.cards)
        finding = replace(finding, confidence=Confidence.CERTAIN, next=None) if measured else finding
        archs, _ = setup.architectures(Topic.TORCH_ARCHS)
        served = [gpu.index for gpu in scene.usable if gpu.capability and machine_code_runs(archs, gpu.capability)]
        if served and "CUDA_VISIBLE_DEVICES" not in scene.variables:
            only = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, served))}
            finding = replace(
                finding,
                fix=(SetVariable("To keep this torch, use only the other cards.", variables=only), *finding.fix),
            )
        return finding
    for card in setup.capabilities:
        generation = generation_of(card)
        if setup.torch_cuda and generation and cuda_predates(setup.torch_cuda, card):
            summary = (
                f"{setup.describe(card)} needs CUDA {dotted(generation.first_cuda)} or later, and the cuBLAS and cuDNN "
                f"of torch {setup.torch_name} are those of CUDA {dotted(setup.torch_cuda)}"
            )
            facts = [*setup.card_origins, *setup.origins(Topic.TORCH)]
            return scene.finding(Cause.GPU_TOO_NEW, Confidence.LIKELY, summary, facts, install_steps(setup))
    return None


def _for_the_driver(scene: Scene) -> Finding | None:
    needed = scene.setup.torch_cuda
    if scene.served_cuda and scene.served_cuda >= (needed[:1] if needed >= (11,) else needed):
        return None
    finding = driver_older_than_build(scene.case, [])
    # For a card that is elsewhere, a forward-compatibility package there may lift the limit.
    return replace(finding, confidence=Confidence.CERTAIN, next=None) if finding and scene.served_cuda else finding


def _how_it_runs(scene: Scene) -> Iterator[Outcome]:
    setup, kernels = scene.setup, torch_kernels(scene.machine)
    archs, _ = setup.architectures(Topic.TORCH_ARCHS)
    if scene.machine.node:  # the probe alone reads no binaries
        if setup.cards and not setup.builds:
            yield Note(f"Not checked: whether torch {setup.torch_name} fits the cards. Run `cudawhy check` on a node.")
    elif not kernels and setup.cards and not scene.trial_passed:
        unread = f"the GPU code of torch {setup.torch_name} could not be read"
        yield Note(f"Judged by cudawhy's table of builds, as {unread}.") if setup.builds else Doubt(unread)
    for card in setup.capabilities if kernels else ():
        if kernels and not machine_code_runs(archs, card):
            slow = f"torch has only PTX for {sm(card)}. The driver compiles it, so the first start takes minutes."
            yield ptx_too_new([kernels], card, scene) or Note(slow)
    if len(setup.builds) == 1:
        yield from known_defects(setup.builds[0], setup.capabilities)
