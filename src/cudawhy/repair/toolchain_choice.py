"""Chooses a toolkit and a compiler that fit, and sets them up."""

import re

from cudawhy.engine.question import Question
from cudawhy.engine.setup import Setup
from cudawhy.model.compatibility import Toolchain
from cudawhy.model.facts import Topic
from cudawhy.model.steps import EditFile, SetVariable, Step
from cudawhy.repair.toolchain_steps import cuda_home, from_conda, get_compiler, get_toolkit, select_toolkit
from cudawhy.tables.builds import Build
from cudawhy.tables.compatibility import code_runs
from cudawhy.tables.rows import Version, dotted, version
from cudawhy.tables.toolchains import CompilerRange, best_toolkit, compilers_for, target_for, usable_kind
from cudawhy.tables.toolkits import Toolkit, first_toolkit_for, toolkits


def toolkit_for(question: Question, build: Build | None, driver: Version, keep: bool = True) -> Toolkit | None:
    setup = question.setup
    have = question.toolkit.cuda if question.toolkit else ()
    return best_toolkit(
        setup.capabilities, setup.system, driver, build, have, question.compiler, keep, setup.names_tools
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
    if kept != set(archs) or cards_left_out(setup):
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


def cards_left_out(setup: Setup) -> list[Version]:
    """By TORCH_CUDA_ARCH_LIST. Names such as Ampere or All are passed over, as each release of torch has its own."""
    archs, ptx = setup.architectures(Topic.EXTENSION_ARCHS)
    judged = (archs or ptx) and not re.search(r"[a-z]{2}|\$", setup.value(Topic.EXTENSION_ARCHS))
    return [card for card in setup.capabilities if judged and not code_runs(archs, ptx, card)]
