"""From a question to its verdict, findings and recommendation."""

from collections.abc import Sequence
from dataclasses import replace

from cudawhy.knowledge.causes import CAUSES
from cudawhy.knowledge.defects import defects_of
from cudawhy.knowledge.solver import has_python
from cudawhy.knowledge.tables import dotted
from cudawhy.knowledge.toolchains import toolkit_serves
from cudawhy.knowledge.toolkits import toolkits
from cudawhy.model.backdrop import Backdrop
from cudawhy.model.cause import Cause
from cudawhy.model.compatibility import Compatibility, Recommendation, Table
from cudawhy.model.diagnosis import Confidence, Evidence, Finding, Location
from cudawhy.model.facts import Topic
from cudawhy.model.steps import Inspect, Step
from cudawhy.rules.commands import install_step, needs_of, requirements_of
from cudawhy.rules.environment import backdrop_of, blamed_by
from cudawhy.rules.fitting.checks import Doubt, Fault, Note, running
from cudawhy.rules.fitting.overview import (
    builds_by_tag,
    builds_of_release,
    card_matrix,
    cards_of_release,
    toolkit_table,
)
from cudawhy.rules.fitting.question import Question
from cudawhy.rules.fitting.releases import SYSTEMS
from cudawhy.rules.fitting.repair import Edits, Repair, repair
from cudawhy.rules.fitting.toolchain import compiling, takes_the_compiler, toolchain_of
from cudawhy.rules.job_commands import worded
from cudawhy.rules.planning import builds_that_run
from cudawhy.rules.setup import card_in

_ASK_THE_DRIVER = Inspect(
    "Ask the driver for the card's name and capability. --gpu takes either, as in --gpu 8.6.",
    "nvidia-smi --query-gpu=name,compute_cap --format=csv",
)


def answer(question: Question, edits: Edits | None = None) -> Compatibility:
    outcomes = list(running(question))
    for outcome in compiling(question):
        if question.compiles:
            outcomes.append(outcome)
        elif isinstance(outcome, Fault):
            outcomes.append(Note(f"If the project compiles an extension: {outcome.summary}."))
    faults = [outcome for outcome in outcomes if isinstance(outcome, Fault)]
    doubts = [*question.doubts, *(outcome.text for outcome in outcomes if isinstance(outcome, Doubt))]
    works = False if faults else None if doubts or not _can_be_judged(question) else True
    fix = repair(question, faults, edits)
    recommended = _recommendation(question, fix)
    steps = () if faults else _steps_without_a_fault(question, fix, recommended, bool(doubts))

    if faults:
        summary = faults[0].summary
        keeps_build = fix.compiled_against == question.build
        notes = [f"Not judged: {doubt}." for doubt in doubts]
        notes += [note.text for note in outcomes if isinstance(note, Note) and (keeps_build or note.on_a_fault)]
    else:
        summary = "; ".join(doubts) or _all_clear(question, fix, works)
        notes = [*_what_is_open(question, fix, works), *(note.text for note in outcomes if isinstance(note, Note))]
    toolchain = toolchain_of(question, fix.toolkit, fix.compiled_against) if fix.toolkit else None
    findings: dict[object, Finding] = {}
    ask = [_ASK_THE_DRIVER] if question.unknown_card else []
    for finding in (_finding(fault, question, [*ask, *fix.steps] if fix.steps else ()) for fault in faults):
        # The chips behind one name fail alike, and a file's resolver also sees a Python that has no wheel.
        about = () if finding.cause is Cause.NO_MATCHING_WHEEL else finding.evidence
        findings.setdefault((finding.cause, about), finding)
    result = Compatibility(
        findings=tuple(findings.values()),
        notes=tuple(dict.fromkeys(notes)),
        works=works,
        summary=summary,
        recommended=recommended,
        toolchain=None if question.unknown_card else toolchain,
        steps=question.setup.shell.worded(steps),
        tables=() if faults or question.doubts else _tables(question),
        nearest=question.nearest,
        lookup=works is None and not doubts and question.install is None,
        backdrop=_backdrop(question, faults, fix),
    )
    return worded(result, question.setup)


def _backdrop(question: Question, faults: Sequence[Fault], fix: Repair) -> Backdrop:
    setup = question.setup
    build = question.build if question.release.name else fix.plan.build if fix.plan and not faults else None
    return backdrop_of(
        setup,
        blamed_by(faults[0].cause, faults[0].topics) if faults else (),
        card=", ".join(setup.describe(chip).removeprefix("the ") for chip in setup.capabilities),
        runtime=f"CUDA {dotted(build.cuda)}" if build else "",
        torch=f"{build}{'' if question.release.name else ', recommended'}" if build else "",
        system=SYSTEMS[setup.wheel_system],
    )


def _can_be_judged(question: Question) -> bool:
    """A card is a whole question. Anything else needs a second thing to be held against."""
    setup = question.setup
    named = (setup.torch_name, setup.driver, setup.python, question.compiles and setup.toolkit, question.compiler)
    return bool(setup.cards) or sum(map(bool, named)) > 1


def _recommendation(question: Question, fix: Repair) -> Recommendation | None:
    if fix.plan is None or fix.plan.new_driver or question.unknown_card:
        return None
    build, setup = fix.plan.build, question.setup
    return Recommendation(str(build), setup.shell.command(install_step("", build, setup)) or "")


def _steps_without_a_fault(
    question: Question, fix: Repair, recommended: Recommendation | None, doubted: bool
) -> Sequence[Step]:
    setup = question.setup
    if question.unknown_card:
        return [_ASK_THE_DRIVER]
    if question.compiles and setup.toolkit and not question.toolkit:
        return ()
    steps = fix.steps if setup.cards or setup.driver or question.compiles else []
    if fix.plan and recommended:
        fits = f"{fix.plan.build}{needs_of(fix.plan.build, setup)}."
        if question.build and any(defect.common for defect in defects_of(question.build, setup.capabilities)):
            return [install_step(f"Uninstall torch, and take {fits}", fix.plan.build, setup)]
        if doubted and setup.cards and question.release.name not in ("", recommended.torch):
            return [
                *steps,
                install_step(
                    f"If that fails, uninstall torch and take the released build {fits}", fix.plan.build, setup
                ),
            ]
        if not question.about_torch and fix.compiled_against:
            return [*steps, install_step(f"The torch that goes with it is {fits}", fix.plan.build, setup)]
    return steps


def _finding(fault: Fault, question: Question, steps: Sequence[Step]) -> Finding:
    setup, install = question.setup, question.install
    evidence = []
    for topic in fault.topics:
        settings = setup.all(topic)
        if topic is Topic.GPU:  # of several cards, those that the fault names
            settings = [one for one in settings if (card := card_in(one)) and card.name in fault.summary] or settings
        remark = question.release.remark if topic is Topic.TORCH else ""
        evidence += [Evidence(one.origin.source, one.origin.line, one.origin.text, remark or None) for one in settings]
        if topic is Topic.TORCH and install:
            evidence += [Evidence(origin.source, origin.line, origin.text) for origin in install.origins[1:]]
    guessed = install is not None and not install.exact and Topic.TORCH in fault.topics
    finding = Finding(
        fault.cause,
        Confidence.CERTAIN if fault.certain and not guessed else Confidence.LIKELY,
        fault.summary,
        next((Location(item.source, item.line) for item in evidence if item.line), None),
        evidence=tuple(dict.fromkeys(evidence)),
        fix=tuple(steps or CAUSES[fault.cause].fix),
    )
    if guessed:
        return replace(finding, next="The file allows several versions. `pip show torch` says which one you have.")
    return finding


def _all_clear(question: Question, fix: Repair, works: bool | None) -> str:
    setup = question.setup
    cards = " and ".join(map(setup.describe, setup.capabilities))
    given = [setup.driver_name] if setup.driver else []
    given += [f"Python {dotted(setup.python[:2])}"] if setup.python and question.about_torch else []
    beside = (f" with {' and '.join(given)}" if given else "") + f" on {SYSTEMS[setup.wheel_system]}"
    tools = [f"CUDA {dotted(fix.toolkit.cuda)}"] if fix.toolkit and question.compiles else []
    if fix.toolkit and tools and question.compiler and takes_the_compiler(question, fix.toolkit, fix.compiled_against):
        tools.append(str(question.compiler))
    if not works:
        needs = question.build and requirements_of(question.build, setup)
        return (
            f"torch {question.build} needs {needs}. Add --gpu for a verdict"
            if needs
            else "add --gpu NAME for a verdict"
        )
    if not question.about_torch:
        return f"{' with '.join(tools)} compiles{f' for {cards}' if cards else ''}{beside}"
    if question.release.name or fix.plan is None:
        text = f"torch {question.release.name} runs{f' on {cards}' if cards else ''}{beside}"
    else:
        text = f"the best build{f' for {cards}' if cards else ''}{beside} is torch {fix.plan.build}"
    return text + (f", and {' with '.join(tools)} compiles for it" if tools else "")


def _what_is_open(question: Question, fix: Repair, works: bool | None) -> list[str]:
    """Notes on what the verdict took for granted, and on the builds that it passed over."""
    setup, release, plan = question.setup, question.release, fix.plan
    notes = [f"With no build named, {release.remark}."] if release.remark else []
    if works and question.build and (needs := requirements_of(question.build, setup)):
        notes.append(f"Not checked: the build needs {needs}.")
    if plan and works and setup.cards and not release.name and question.about_torch and not setup.driver:
        fitting = (build for build in builds_that_run(setup, ()) if has_python(build, setup.python))
        newest = max(fitting, key=lambda build: (build.torch, build.default))
        if newest.torch > plan.build.torch and newest.cuda[0] > plan.build.cuda[0]:
            notes.append(
                f"That build needs no CUDA {newest.cuda[0]} driver. The newest is {newest}{needs_of(newest, setup)}. "
                "Add --driver to get the best one for yours."
            )
    return notes


def _tables(question: Question) -> tuple[Table, ...]:
    setup, system, compiler = question.setup, question.setup.wheel_system, question.compiler
    if question.release.name:
        if setup.cards or (question.install and question.install.channel):
            return ()
        table = builds_of_release(setup.torch, system)
        return (table, cards_of_release(setup.torch, system)) if table.rows else ()
    if not question.about_torch:
        if question.toolkit:
            return () if setup.cards else (toolkit_table("This toolkit", [question.toolkit]),)
        kits = [kit for kit in toolkits().values() if compiler and takes_the_compiler(question, kit, None)]
        kits = [kit for kit in kits if toolkit_serves(kit, setup.capabilities, setup.system, setup.driver)]
        return (toolkit_table(f"Toolkits that take {compiler}", kits),) if kits else ()
    if not (setup.cards or setup.driver or setup.python):
        return (card_matrix(system),)
    fitting = builds_that_run(setup, setup.driver)
    fitting = [build for build in fitting if has_python(build, setup.python)]
    return (builds_by_tag("Builds that run here", fitting, system, setup.drivers),) if fitting else ()
