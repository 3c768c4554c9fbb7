"""Failed builds: fills the general advice in with the versions at hand."""

from cudawhy.knowledge.compatibility import build_runs
from cudawhy.knowledge.solver import best_of
from cudawhy.knowledge.tables import dotted, version
from cudawhy.knowledge.toolchains import Compiler
from cudawhy.knowledge.toolkits import toolkits
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Signal, Topic
from cudawhy.model.steps import Install, Platform, SetVariable, Step
from cudawhy.rules.case import Case, explains
from cudawhy.rules.commands import build_steps, driver_change, install_command
from cudawhy.rules.compiling import get_compiler, toolkit_steps
from cudawhy.rules.planning import builds_that_run, plan_for, wish_of
from cudawhy.rules.setup import Setup


def with_a_torch_for_the_card(setup: Setup) -> list[Step] | None:
    """Where the installed torch cannot run on the card, a toolkit that matches it would be of no use."""
    runs = not setup.builds or any(all(build_runs(one, card) for card in setup.capabilities) for one in setup.builds)
    plan = None if runs else plan_for(setup, wish_of(setup))
    if plan is None:
        return None
    return [*driver_change(plan, setup), *build_steps(plan.build, setup), *toolkit_steps(plan.build.cuda, setup)]


@explains("toolkit-absent")
def toolkit_for_this_torch(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup = case.setup
    if setup.cpu_build:
        summary = f"torch {setup.torch_name} has no CUDA, so it does not even look for a toolkit"
        return case.candidates(
            [Cause.CPU_ONLY_BUILD, Cause.TOOLKIT_MISSING],
            signals,
            Confidence.LIKELY,
            summary,
            setup.origins(Topic.TORCH),
        )
    if not setup.torch_cuda:
        return None
    summary = f"the build needs the CUDA {dotted(setup.torch_cuda)} toolkit (nvcc and headers), and found none"
    fix = with_a_torch_for_the_card(setup) or toolkit_steps(setup.torch_cuda, setup)
    return [case.finding(Cause.TOOLKIT_MISSING, Confidence.CERTAIN, summary, signals, fix=fix)]


@explains("toolkit-differs")
def align_toolkit_and_torch(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup, values = case.setup, signals[0].values
    wanted = version(values.get("torch_cuda", "")) or setup.torch_cuda
    found = version(values.get("toolkit", "")) or setup.version(Topic.TOOLKIT)
    if not wanted:
        return None
    replaced = with_a_torch_for_the_card(setup)
    fix = replaced or toolkit_steps(wanted[:2], setup)
    matching = [
        build
        for build in builds_that_run(setup, setup.driver)
        if (build.torch, build.cuda[:1]) == (setup.torch, found[:1]) and build.cuda != wanted[:2]
    ]
    if not replaced and (build := best_of(matching, wish_of(setup)._replace(toolkit=found[:2]))):
        fix.append(
            Install(f"Or keep the toolkit: uninstall torch, and install {build}.", install_command(build, setup))
        )
    summary = (
        f"the toolkit is {'CUDA ' + dotted(found) if found else 'another version'}, and torch was built with CUDA "
        f"{dotted(wanted)}"
    )
    return [case.finding(Cause.TOOLKIT_MISMATCH, Confidence.CERTAIN, summary, signals, fix=fix)]


@explains("host-compiler")
def compiler_for_this_toolkit(signals: list[Signal], case: Case) -> list[Finding] | None:
    toolkit = toolkits().get(case.setup.version(Topic.TOOLKIT))
    newest = signals[0].values.get("newest") or (toolkit and str(toolkit.newest_gcc))
    if not newest or case.setup.platform is Platform.WINDOWS:
        return None
    install, variables = get_compiler(Compiler("gcc", version(newest)[:1]), case.setup)
    fix = [install, SetVariable("Select it, delete the build folder, and retry.", variables=variables)]
    summary = f"this CUDA toolkit does not support the C++ compiler: it takes gcc up to {newest}"
    return [case.finding(Cause.HOST_COMPILER_UNSUPPORTED, Confidence.CERTAIN, summary, signals, fix=fix)]
