"""Whether torch has code that runs on the cards."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from cudawhy.engine.context import Context
from cudawhy.engine.registry import Stage, rule
from cudawhy.engine.setup import Setup
from cudawhy.model.diagnosis import Cause, Confidence, Finding, certain_if
from cudawhy.model.facts import Topic
from cudawhy.model.results import Doubt, Found, Note, Result, mismatch
from cudawhy.model.steps import Step
from cudawhy.repair.torch_install import install_steps
from cudawhy.repair.unsupported_cards import beyond_help, listed, without_a_build
from cudawhy.tables.builds import Build
from cudawhy.tables.cards import generation_of
from cudawhy.tables.compatibility import (
    JETSON,
    build_fits,
    build_runs,
    code_runs,
    contested,
    cuda_predates,
    machine_code_runs,
    too_old_for_any_build,
    wheels_for,
)
from cudawhy.tables.defects import defects_of
from cudawhy.tables.drivers import kernel_modules_clash
from cudawhy.tables.rows import Version, dotted, sm
from cudawhy.tables.toolkits import own_driver

TURING = (7, 5)


def is_hopeless(found: Sequence[Finding]) -> bool:
    """The cards alone rule out every build, so nothing more is said of this one."""
    return any(finding.topics == (Topic.GPU,) for finding in found)


def replace_torch(setup: Setup) -> list[Step]:
    return (install_steps(setup) or without_a_build(setup)) if setup.cards else []


@rule(Stage.CARDS, Topic.GPU)
def no_driver_for_the_cards(setup: Setup) -> Iterator[Result]:
    if setup.is_flag(Topic.GPU) and setup.drivers.empty:  # the cards that a log names may be of several machines
        oldest, newest = setup.capabilities[0], setup.capabilities[-1]
        summary = f"no one driver runs both {setup.describe(oldest)} and {setup.describe(newest)}"
        if setup.system == "linux" and kernel_modules_clash(setup.capabilities):
            summary += ": the newer needs NVIDIA's open kernel module, which cannot run the older"
        yield mismatch(Cause.GPU_TOO_OLD, summary, Topic.GPU, fix=without_a_build(setup))


@rule(Stage.CARDS, Topic.GPU)
def older_than_every_build(setup: Setup, found: Found) -> Iterator[Result]:
    cards = setup.capabilities
    if found or not setup.about_torch or not all(map(too_old_for_any_build, cards)):
        return
    lists = [setup.architectures(Topic.TORCH_ARCHS), *((build.archs, build.ptx) for build in setup.builds)]
    if any(code_runs(archs, ptx, cards[0]) for archs, ptx in lists):
        return
    may_be_anothers = setup.arm or (setup.torch_name and not (setup.builds or setup.cpu_build))
    if setup.installed or not may_be_anothers:
        yield mismatch(Cause.GPU_TOO_OLD, beyond_help(cards[-1], setup), Topic.GPU, fix=without_a_build(setup))


@rule(Stage.CARD_AND_BUILD, Topic.GPU)
def card_and_build(context: Context, found: Found) -> Iterator[Result]:
    """By torch's own list of architectures where that is known, else by the table of builds, else by its CUDA."""
    setup = context.setup
    archs, ptx = setup.architectures(Topic.TORCH_ARCHS)
    for card in () if is_hopeless(found) else setup.capabilities:
        if archs:
            # Where torch has warned, its PTX is no way out.
            results = _by_its_code(
                card, archs, [] if context.having("card-not-in-build") else ptx, setup.torch_cuda, setup
            )
        elif setup.builds and not (setup.installed and card in JETSON):
            results = _by_the_table(card, setup)
        else:
            results = _by_its_cuda(card, setup)
        yield from results


def _by_the_table(card: Version, setup: Setup) -> Iterator[Result]:
    """Where the version may be several builds, only what holds for all of them."""
    builds = setup.builds
    running = [build for build in builds if build_runs(build, card)]
    if not running and setup.arm:
        yield Doubt(
            f"PyTorch's own Arm wheel of {builds[-1]} has no code for {setup.describe(card)}, but NVIDIA's build of "
            "that version may"
        )
    elif not running:
        newest, archs = max(builds, key=lambda one: one.cuda), sorted({arch for one in builds for arch in one.archs})
        yield from _by_its_code(card, archs, newest.ptx, newest.cuda, setup)
        yield from _windows_twin(card, setup)
    elif len(running) < len(builds):
        tags = ", ".join(build.tag for build in running)
        yield Doubt(f"of the builds of torch {setup.torch_name}, only {tags} would run on {setup.describe(card)}")
    elif len(builds) == 1 and contested(builds[0], card):
        yield Doubt(f"sources differ on whether torch {builds[0]} for Windows has code for {setup.describe(card)}")
    elif len(builds) == 1:
        yield from _how_it_runs(builds[0], card, setup)


def _by_its_code(
    card: Version, archs: Sequence[Version], ptx: Sequence[Version], cuda: Version, setup: Setup
) -> Iterator[Result]:
    # One name may be several chips, and the table may not describe a build that someone made themselves.
    measured = setup.has(Topic.TORCH_ARCHS) and all(len(one.capabilities) == 1 for one in setup.cards)
    confidence = certain_if(measured or not setup.installed)
    torch, generation = _named(setup), generation_of(card)
    if not code_runs(archs, ptx, card):
        cause, age = (Cause.GPU_TOO_OLD, "older") if card < archs[0] else (Cause.GPU_TOO_NEW, "newer")
        summary = f"{setup.describe(card)} is {age} than {torch}, which has code for {listed(archs)}"
        if archs[0] < card < archs[-1]:
            summary = f"{torch} has no code that runs on {setup.describe(card)}"
        yield _lacking(cause, summary, confidence, card, setup)
    elif cuda and generation and cuda_predates(cuda, card):
        native = machine_code_runs(archs, card)
        summary = (
            f"{setup.describe(card)} needs CUDA {dotted(generation.first_cuda)} or later: {torch}'s own "
            f"{'code' if native else 'PTX'} would run on it, but the cuBLAS and cuDNN of CUDA {dotted(cuda)} "
        )
        unknown = native and card != TURING
        summary += "are older than the card, and no source says whether they run" if unknown else "fail there"
        confidence = Confidence.POSSIBLE if unknown else confidence if native else Confidence.LIKELY
        yield _lacking(Cause.GPU_TOO_NEW, summary, confidence, card, setup)


def _by_its_cuda(card: Version, setup: Setup) -> Iterator[Result]:
    if setup.torch_cuda and cuda_predates(setup.torch_cuda, card):
        summary = (
            f"{setup.describe(card)} is newer than {_named(setup)}, which was built with CUDA "
            f"{dotted(setup.torch_cuda)}"
        )
        confidence = Confidence.LIKELY if setup.knows_the_build else Confidence.POSSIBLE
        yield _lacking(Cause.GPU_TOO_NEW, summary, confidence, card, setup)


def _named(setup: Setup) -> str:
    return f"torch {setup.torch_name}" if setup.torch_name else "this torch"


def _lacking(cause: Cause, summary: str, confidence: Confidence, card: Version, setup: Setup) -> Finding:
    torch = Topic.TORCH_ARCHS if setup.has(Topic.TORCH_ARCHS) else Topic.TORCH
    fix = replace_torch(setup) if setup.installed else None  # `compat` repairs all faults at once
    finding = mismatch(cause, summary, Topic.GPU, torch, Topic.TORCH_CUDA, confidence=confidence, fix=fix)
    return about_the_card(finding, card, setup)


def about_the_card(finding: Finding, card: Version, setup: Setup) -> Finding:
    return replace(finding, subjects=tuple(one.name for one in setup.cards if card in one.capabilities)[:1])


def _windows_twin(card: Version, setup: Setup) -> Iterator[Note]:
    twins = [twin for twin in wheels_for("windows") if str(twin) == setup.torch_name] if setup.system == "linux" else []
    if any(build_fits(twin, [card], ()) for twin in twins):
        text = "The Windows wheel of that name does run on the card. If you have that, add --os windows."
        yield Note(text, on_a_fault=True)


def _how_it_runs(build: Build, card: Version, setup: Setup) -> Iterator[Result]:
    if code := [arch for arch in build.archs if machine_code_runs([arch], card)]:
        if code[-1] != card:
            yield Note(f"The build lists no {sm(card)}, and needs none: its {sm(code[-1])} code runs on that card.")
    elif setup.driver and setup.driver < own_driver(build.cuda, setup.system)[: len(setup.driver)]:
        summary = f"torch {build} has only PTX for {setup.describe(card)}, which {setup.driver_name} cannot compile"
        yield mismatch(Cause.DRIVER_TOO_OLD, summary, Topic.DRIVER, Topic.TORCH)
    else:
        yield Note(f"The build has only PTX for {sm(card)}. The driver compiles it, so the first start takes minutes.")
    yield from known_defects(build, [card])
    yield from (Doubt(defect.summary) for defect in defects_of(build, [card]) if defect.common)


def known_defects(build: Build, cards: Collection[Version]) -> Iterator[Note]:
    for defect in defects_of(build, cards):
        yield Note(f"A known defect: {defect.summary} ({defect.source}). {defect.remedy}")
