"""Checks a toolkit and a compiler, and sets up ones that fit."""

import re
from collections.abc import Iterator

from cudawhy.engine.entries import Stage
from cudawhy.engine.registry import rule
from cudawhy.knowledge.builds import Build, oldest_gcc
from cudawhy.knowledge.compatibility import JETSON, code_runs
from cudawhy.knowledge.tables import Version, dotted, sm, version
from cudawhy.knowledge.toolchains import CompilerRange, best_toolkit, compilers_for, target_for, usable_kind
from cudawhy.knowledge.toolkits import Toolkit, first_toolkit_for, last_toolkit_for, toolkits
from cudawhy.model.cause import Cause
from cudawhy.model.compatibility import Toolchain
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.facts import Topic
from cudawhy.model.results import Doubt, Note, Result, mismatch
from cudawhy.model.steps import EditFile, SetVariable, Step
from cudawhy.rules.compatibility.card_and_build import about_the_card
from cudawhy.rules.compatibility.drivers import driver_and_cuda
from cudawhy.rules.compiling import cuda_home, from_conda, get_compiler, get_toolkit, select_toolkit
from cudawhy.rules.fitting.question import Question
from cudawhy.rules.no_code import listed


@rule(Stage.TOOLCHAIN)
def compiling(question: Question) -> Iterator[Result]:
    if question.setup.names_tools and JETSON.intersection(question.setup.capabilities):
        yield Doubt("a Jetson's toolkit and driver are those of its JetPack release")
    if question.setup.names_tools and not question.toolkit and len(question.release.builds) > 1:
        yield Doubt(f"the toolkit depends on the build of torch {question.release.name}, so add its tag")
    if question.toolkit:
        yield from _toolkit_and_cards(question.toolkit, question)
        cuda = question.toolkit.cuda
        yield from driver_and_cuda(cuda, f"what CUDA {dotted(cuda)} builds", Topic.TOOLKIT, question.setup)
        yield from _toolkit_and_torch(question.toolkit, question)
    yield from _compiler(question)
    yield from _architecture_list(question)


def _toolkit_and_cards(toolkit: Toolkit, question: Question) -> Iterator[Result]:
    for card in question.setup.capabilities:
        chosen_by_the_file = question.setup.compiles and not question.setup.names_tools
        if card in toolkit.archs or (chosen_by_the_file and target_for(card, toolkit)):
            continue
        first, last = first_toolkit_for(card), last_toolkit_for(card)
        summary = f"CUDA {dotted(toolkit.cuda)} cannot compile for {question.setup.describe(card)}"
        topics = (Topic.TOOLKIT, Topic.GPU)
        if first and toolkit.cuda < first:
            yield about_the_card(
                mismatch(Cause.GPU_TOO_NEW, f"{summary}: the first that can is {dotted(first)}", *topics),
                card,
                question.setup,
            )
        elif last or card < toolkit.oldest_arch:
            summary += f": the last that can is {dotted(last)}" if last else ""
            yield about_the_card(mismatch(Cause.GPU_TOO_OLD, summary, *topics), card, question.setup)
        else:
            yield Doubt(f"no toolkit in cudawhy's tables lists {sm(card)}")


def _toolkit_and_torch(toolkit: Toolkit, question: Question) -> Iterator[Result]:
    builds = question.release.builds
    if not builds or any(build.cuda == toolkit.cuda for build in builds):
        return
    differ = f"the toolkit is CUDA {dotted(toolkit.cuda)}, and torch {question.release.name} was built with "
    differ += " or ".join(dotted(build.cuda) for build in builds)
    if any(build.cuda[0] == toolkit.cuda[0] for build in builds):
        yield Note(f"When you compile, torch warns that {differ}. It refuses only another major version.")
    else:
        summary = f"{differ}, so it will not compile an extension. Torch itself does not use the toolkit"
        yield mismatch(Cause.TOOLKIT_MISMATCH, summary, Topic.TOOLKIT, Topic.TORCH)


def _compiler(question: Question) -> Iterator[Result]:
    compiler, setup = question.compiler, question.setup
    if compiler is None or (setup.toolkit and not question.toolkit):
        return
    topics = (Topic.COMPILER, Topic.TOOLKIT)
    if compiler.kind != usable_kind(compiler, setup.system):
        takes = "Visual Studio alone on Windows" if setup.system == "windows" else "gcc or clang on Linux"
        yield mismatch(Cause.HOST_COMPILER_UNSUPPORTED, f"nvcc takes {takes}, not {compiler}", *topics)
        return
    build, cards = question.build, setup.capabilities
    toolkit = question.toolkit or best_toolkit(cards, setup.system, setup.driver, build, compiler=compiler)
    if toolkit is None:
        if not build and (any_driver := best_toolkit(cards, setup.system, (), None, min(toolkits()), compiler)):
            yield from driver_and_cuda(any_driver.cuda, f"any toolkit that takes {compiler}", Topic.COMPILER, setup)
        return
    takes_range = compilers_for(toolkit, compiler.kind)
    summary = f"CUDA {dotted(toolkit.cuda)} takes {takes_range}, not {compiler}"
    if not takes_range.newest:
        yield Doubt(f"no source says which {compiler.kind} CUDA {dotted(toolkit.cuda)} takes")
    elif not takes_range.holds(compiler):
        if not question.toolkit:
            summary = f"no toolkit that would do here takes {compiler}: CUDA {dotted(toolkit.cuda)} takes {takes_range}"
        # nvcc refuses a compiler that is too new. One that is too old is only unsupported, and often fails.
        yield mismatch(
            Cause.HOST_COMPILER_UNSUPPORTED,
            summary,
            *topics,
            confidence=Confidence.CERTAIN if takes_range.too_new(compiler) else Confidence.LIKELY,
        )
    elif build and not takes_the_compiler(question, toolkit, build):
        summary = f"the headers of torch {dotted(build.torch)} need gcc {dotted(oldest_gcc(build.torch))} or newer"
        yield mismatch(Cause.HOST_COMPILER_UNSUPPORTED, summary, Topic.COMPILER, Topic.TORCH)
    elif compiler.version == takes_range.newest[:-1]:
        yield Doubt(
            f"CUDA {dotted(toolkit.cuda)} takes {takes_range}, and refuses later updates. Pass the number that cl.exe "
            'prints, as in --compiler "cl 19.39"'
        )


def _architecture_list(question: Question) -> Iterator[Result]:
    setup = question.setup
    if re.search(r"[a-z]{2}|\$", setup.value(Topic.EXTENSION_ARCHS)):
        return  # names such as Ampere or All, whose meaning depends on the release of torch
    archs, ptx = setup.architectures(Topic.EXTENSION_ARCHS)
    for card in setup.capabilities if archs or ptx else ():
        if not code_runs(archs, ptx, card):
            summary = f"extensions are compiled for {listed(archs or ptx)}, which cannot run on {setup.describe(card)}"
            yield mismatch(
                Cause.EXTENSION_ARCH_MISMATCH, summary, Topic.EXTENSION_ARCHS, Topic.GPU, confidence=Confidence.LIKELY
            )


def toolkit_for(question: Question, build: Build | None, driver: Version, keep: bool = True) -> Toolkit | None:
    setup = question.setup
    have = question.toolkit.cuda if question.toolkit else ()
    return best_toolkit(
        setup.capabilities, setup.system, driver, build, have, question.compiler, keep, question.setup.names_tools
    )


def takes_the_compiler(question: Question, toolkit: Toolkit, build: Build | None) -> bool:
    compiler = question.compiler
    return compiler is None or compilers_for(toolkit, compiler.kind, build.torch if build else ()).holds(compiler)


def _usable_compilers(question: Question, toolkit: Toolkit, build: Build | None) -> CompilerRange:
    return compilers_for(toolkit, usable_kind(question.compiler, question.setup.system), build.torch if build else ())


def arch_list(question: Question, toolkit: Toolkit, build: Build | None) -> str:
    cards = question.setup.capabilities
    targets = {target_for(card, toolkit, build) or target_for(card, toolkit) for card in cards}
    return ";".join(dotted(target) for target in sorted(filter(None, targets)))


def toolchain_of(question: Question, toolkit: Toolkit, build: Build | None) -> Toolchain:
    setup, compiler = question.setup, question.compiler
    takes = _usable_compilers(question, toolkit, build)
    home = "$CONDA_PREFIX" if _in_conda(question, toolkit) else cuda_home(toolkit.cuda, setup.system)
    chosen = takes.nearest_to(compiler) if compiler and takes.newest else takes
    return Toolchain(dotted(toolkit.cuda), str(chosen), home, arch_list(question, toolkit, build) or None)


def _in_conda(question: Question, toolkit: Toolkit) -> bool:
    return toolkit != question.toolkit and from_conda(toolkit.cuda, question.setup)


def toolchain_steps(question: Question, toolkit: Toolkit, build: Build | None) -> list[Step]:
    setup, compiler = question.setup, question.compiler
    steps = [] if toolkit == question.toolkit else [get_toolkit(toolkit.cuda, setup)]
    takes = _usable_compilers(question, toolkit, build)
    variables: dict[str, str] = {}
    if compiler and takes.newest and not takes.holds(compiler):
        install, variables = get_compiler(takes.nearest_to(compiler), setup)
        steps.append(install)
    if targets := arch_list(question, toolkit, build):
        variables["TORCH_CUDA_ARCH_LIST"] = targets
    compilers = "" if compiler or not takes.newest else f", and use {takes}"
    text = f"To compile, delete any old build folder and set these{compilers}."
    text += " CUDA_HOME is the folder above the toolkit's bin."
    return [*steps, select_toolkit(text, toolkit.cuda, setup, variables, _in_conda(question, toolkit))]


def toolchain_edits(question: Question, toolkit: Toolkit, build: Build | None) -> list[Step]:
    """The same changes, where a project's file names the toolkit or the architectures."""
    setup, steps = question.setup, list[Step]()
    comes_with_torch = setup.origins(Topic.TOOLKIT) == setup.origins(Topic.TORCH)  # in one image
    if setup.toolkit and toolkit != question.toolkit and not comes_with_torch:
        (origin,) = setup.origins(Topic.TOOLKIT)
        steps.append(EditFile(f"In {origin.source}, line {origin.line}, move to CUDA {dotted(toolkit.cuda)}."))
    archs, ptx = setup.architectures(Topic.EXTENSION_ARCHS)
    kept = {arch for arch in archs if arch in toolkit.archs}
    if kept != set(archs) or any(_architecture_list(question)):
        (origin,) = setup.origins(Topic.EXTENSION_ARCHS)
        targets = sorted(kept.union(map(version, arch_list(question, toolkit, build).split(";"))) - {()})
        listing = ";".join(map(dotted, targets)) + ("+PTX" if ptx else "")
        text = f"In {origin.source}, line {origin.line}, compile for these cards."
        steps.append(EditFile(text, f'TORCH_CUDA_ARCH_LIST="{listing}"'))
    return steps


def by_older_architecture(question: Question, build: Build | None) -> list[Step]:
    """A toolkit from before the card can still make code that runs on it."""
    toolkit, cards = question.toolkit, question.setup.capabilities
    if toolkit is None or not all(target_for(card, toolkit) for card in cards):
        return []
    if any(toolkit.cuda[0] < (first_toolkit_for(card) or max(toolkits()))[0] for card in cards):
        return []  # its libraries lack the card's generation
    targets = arch_list(question, toolkit, build)
    text = f"Keep the toolkit, and compile for {targets}: that code runs on the card too."
    return [SetVariable(text, variables={"TORCH_CUDA_ARCH_LIST": targets})]
