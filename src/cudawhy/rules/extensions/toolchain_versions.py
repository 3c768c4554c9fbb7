"""Whether a toolkit and a compiler suit the cards, the driver and torch."""

from collections.abc import Iterator

from cudawhy.engine.question import Question
from cudawhy.engine.registry import Stage, rule
from cudawhy.engine.setup import Setup
from cudawhy.model.diagnosis import Cause, Confidence, certain_if
from cudawhy.model.facts import Topic
from cudawhy.model.results import Doubt, Note, Result, mismatch
from cudawhy.repair.toolchain_choice import cards_left_out, takes_the_compiler
from cudawhy.repair.unsupported_cards import listed
from cudawhy.rules.compatibility.card_and_build import about_the_card
from cudawhy.rules.compatibility.drivers import driver_and_cuda
from cudawhy.tables.builds import oldest_gcc
from cudawhy.tables.compatibility import JETSON
from cudawhy.tables.rows import dotted, sm
from cudawhy.tables.toolchains import best_toolkit, compilers_for, target_for, usable_kind
from cudawhy.tables.toolkits import Toolkit, first_toolkit_for, last_toolkit_for, toolkits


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
    yield from _architecture_list(question.setup)


def _toolkit_and_cards(toolkit: Toolkit, question: Question) -> Iterator[Result]:
    for card in question.setup.capabilities:
        chosen_by_the_file = question.setup.compiles and not question.setup.names_tools
        if card in toolkit.archs or (chosen_by_the_file and target_for(card, toolkit)):
            continue
        first, last = first_toolkit_for(card), last_toolkit_for(card)
        summary = f"CUDA {dotted(toolkit.cuda)} cannot compile for {question.setup.describe(card)}"
        topics = (Topic.TOOLKIT, Topic.GPU)
        if first and toolkit.cuda < first:
            summary += f": the first that can is {dotted(first)}"
            yield about_the_card(mismatch(Cause.GPU_TOO_NEW, summary, *topics), card, question.setup)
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
        confidence = certain_if(takes_range.too_new(compiler))
        yield mismatch(Cause.HOST_COMPILER_UNSUPPORTED, summary, *topics, confidence=confidence)
    elif build and not takes_the_compiler(question, toolkit, build):
        summary = f"the headers of torch {dotted(build.torch)} need gcc {dotted(oldest_gcc(build.torch))} or newer"
        yield mismatch(Cause.HOST_COMPILER_UNSUPPORTED, summary, Topic.COMPILER, Topic.TORCH)
    elif compiler.version == takes_range.newest[:-1]:
        yield Doubt(
            f"CUDA {dotted(toolkit.cuda)} takes {takes_range}, and refuses later updates. Pass the number that cl.exe "
            'prints, as in --compiler "cl 19.39"'
        )


def _architecture_list(setup: Setup) -> Iterator[Result]:
    archs, ptx = setup.architectures(Topic.EXTENSION_ARCHS)
    for card in cards_left_out(setup):
        summary = f"extensions are compiled for {listed(archs or ptx)}, which cannot run on {setup.describe(card)}"
        topics = (Topic.EXTENSION_ARCHS, Topic.GPU)
        yield mismatch(Cause.EXTENSION_ARCH_MISMATCH, summary, *topics, confidence=Confidence.LIKELY)
