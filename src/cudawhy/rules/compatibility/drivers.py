"""Whether the driver runs the cards, and the CUDA that torch carries."""

from collections.abc import Iterator
from dataclasses import replace

from cudawhy.engine.context import Context
from cudawhy.engine.registry import CAUSES, Stage, rule
from cudawhy.engine.setup import Setup
from cudawhy.model.diagnosis import Cause, Confidence, Finding, certain_if
from cudawhy.model.facts import Topic, Trust
from cudawhy.model.results import Doubt, Found, Note, Result, mismatch
from cudawhy.model.steps import Inspect, Step, UpdateDriver
from cudawhy.repair.build_steps import driver_step
from cudawhy.repair.torch_install import HOSTED_GPU, ON_THE_CPU, install_steps
from cudawhy.rules.compatibility.card_and_build import about_the_card, is_hopeless
from cudawhy.tables.card_drivers import first_driver
from cudawhy.tables.compatibility import card_has_driver_for, driver_serves
from cudawhy.tables.drivers import DriverRange, driver_number
from cudawhy.tables.rows import Version, dotted
from cudawhy.tables.toolkits import own_driver


@rule(Stage.CARD_AND_DRIVER, Topic.GPU, Topic.DRIVER)
def card_and_driver(context: Context) -> Iterator[Result]:
    setup = context.setup
    by_a_tool = all(one.trust is Trust.TOOL for topic in (Topic.GPU, Topic.DRIVER) for one in setup.all(topic))
    if setup.installed and by_a_tool and not context.signals:
        return  # the driver itself has listed the cards
    for card in setup.cards:
        drivers, chip = setup.with_cards([card]).drivers, card.capabilities[0]
        listed = first_driver(card, chip, setup.system).listed
        if drivers.too_new(setup.driver):
            summary = f"{setup.driver_name} has dropped {setup.describe(chip)}: the last to run it is {drivers.last}"
            yield _wrong_driver(Cause.GPU_TOO_OLD, summary, chip, setup)
        elif not drivers.holds(setup.driver):
            summary = f"{setup.describe(chip)} needs driver {drivers.least(setup.driver)} or later"
            yield _wrong_driver(Cause.DRIVER_TOO_OLD, f"{summary}, and this is {setup.driver_name}", chip, setup)
        elif setup.driver < listed[: len(setup.driver)]:
            yield Note(
                f"The first driver known to list the {card.name} is {driver_number(listed)}. "
                "If nvidia-smi shows the card, yours runs it too; if not, update."
            )


def _wrong_driver(cause: Cause, summary: str, chip: Version, setup: Setup) -> Finding:
    stated = all(one.trust is not Trust.PROSE for topic in (Topic.GPU, Topic.DRIVER) for one in setup.all(topic))
    fix = (setup.installed and setup.builds and install_steps(setup, intact=True)) or [
        driver_step(setup.drivers, setup)
    ]
    confidence = certain_if(stated or not setup.installed)
    return about_the_card(
        mismatch(cause, summary, Topic.DRIVER, Topic.GPU, confidence=confidence, fix=fix), chip, setup
    )


@rule(Stage.DRIVER_AND_BUILD, Topic.DRIVER)
def driver_and_build(setup: Setup, found: Found) -> Iterator[Result]:
    cudas = sorted({build.cuda for build in setup.builds}) or list(filter(None, [setup.torch_cuda]))
    if not cudas or is_hopeless(found) or setup.served_cuda >= (cudas[-1][:1] if cudas[-1] >= (11,) else cudas[-1]):
        return
    if len({driver_serves(setup.driver, cuda, setup.system) for cuda in cudas}) > 1:
        yield Doubt(f"{setup.driver_name} runs only some builds of torch {setup.torch_name}")
        return
    what = f"torch {setup.torch_name}" if setup.torch_name else f"this torch's CUDA {dotted(cudas[0])}"
    for result in driver_and_cuda(cudas[0], what, Topic.TORCH, setup):
        yield _for_this_build(result, cudas[0], setup) if isinstance(result, Finding) else result


def _for_this_build(finding: Finding, cuda: Version, setup: Setup) -> Finding:
    if not setup.knows_the_build:
        finding = replace(finding, confidence=Confidence.POSSIBLE)
    elif setup.installed and not setup.served_cuda:  # a forward-compatibility package there may lift the limit
        finding = replace(finding, confidence=Confidence.LIKELY)
    return (
        (past_its_last_driver(cuda, setup) or replace(finding, fix=newer_driver(setup))) if setup.installed else finding
    )


def past_its_last_driver(cuda: Version, setup: Setup) -> Finding | None:
    for card in setup.capabilities if cuda else ():
        if not card_has_driver_for(card, cuda):
            summary = (
                f"no driver for {setup.describe(card)} runs CUDA {dotted(cuda)}, so updating the driver cannot help"
            )
            fix, topics = install_steps(setup) or (ON_THE_CPU, HOSTED_GPU), (Topic.DRIVER, Topic.TORCH, Topic.GPU)
            return mismatch(Cause.GPU_TOO_OLD, summary, *topics, confidence=Confidence.LIKELY, fix=fix)
    return None


def newer_driver(setup: Setup) -> tuple[Step, ...]:
    """Or an older build, where that spares the driver."""
    general = CAUSES[Cause.DRIVER_TOO_OLD].fix
    steps = install_steps(setup, intact=True) if setup.driver else None
    if steps and any(isinstance(step, UpdateDriver) for step in steps):
        return tuple(steps)
    return (*steps, *(step for step in general if not isinstance(step, Inspect))) if steps else tuple(general)


def driver_and_cuda(cuda: Version, what: str, topic: Topic, setup: Setup) -> Iterator[Result]:
    if not setup.driver:
        return
    if driver_serves(setup.driver, cuda, setup.system) is False:
        least = DriverRange().with_cuda(cuda, setup.system).least(setup.driver)
        summary = f"{setup.driver_name} is too old for {what}, which needs driver {least} or later"
        if setup.forward_compatible:
            yield Doubt(f"{summary}; cuda-compat lifts that limit, but only for some data-centre cards and drivers")
        else:
            yield mismatch(Cause.DRIVER_TOO_OLD, summary, Topic.DRIVER, topic)
    elif not setup.installed and cuda >= (11,) and setup.driver[:1] < (own := own_driver(cuda, setup.system))[:1]:
        yield Note(
            f"nvidia-smi shows a 'CUDA Version' below {dotted(cuda)} with this driver, and that is no fault: a driver "
            f"serves every CUDA {cuda[0]}.x. Only PTX written by CUDA {dotted(cuda)} needs driver {own[0]}."
        )
