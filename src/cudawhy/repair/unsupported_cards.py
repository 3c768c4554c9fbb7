"""What is left to do where no one released build serves the cards."""

from collections.abc import Sequence

from cudawhy.engine.setup import Setup
from cudawhy.model.steps import Advice, Inspect, Install, Rerun, Step
from cudawhy.repair.build_choice import builds_that_run, conda_build, plan_for, wanted_by
from cudawhy.repair.build_steps import conda_forge_command, index_option, install_command, needs_of, proof_step
from cudawhy.repair.torch_install import ON_THE_CPU
from cudawhy.tables.cards import Card, generation_of
from cudawhy.tables.compatibility import wheels_for
from cudawhy.tables.rows import Version, dotted, sm
from cudawhy.tables.typical_cards import TYPICAL_CARDS


def listed(archs: Sequence[Version]) -> str:
    return ", ".join(map(sm, archs)) if len(archs) < 4 else f"{sm(archs[0])} to {sm(archs[-1])}"


def beyond_help(card: Version, setup: Setup) -> str:
    generation = generation_of(card)
    age = f"of the {generation.name} generation" if generation else "too old"
    since = "since 0.3.1 (2018) " if card >= (3, 0) else ""
    return f"{setup.describe(card)} is {age}, and torch {since}needs at least sm_35: no reinstall will help"


def without_a_build(setup: Setup, has_torch: bool = True) -> list[Step]:
    """What is left where no one released build serves all the cards."""
    alone = [setup.with_cards([card]) for card in setup.cards]
    if len(alone) > 1 and (served := [one for one in alone if builds_that_run(one, ())]):
        return _one_card_at_a_time(served, setup)
    for card in setup.cards:
        if any(builds_that_run(setup.with_cards([Card(card.name, (chip,))]), ()) for chip in card.capabilities):
            text = "Several chips were sold under this name, and only some have a build. This tells them apart:"
            return [Inspect(text, f'cudawhy compat --gpu "{card.name}"')]
    if not any(card < (7, 5) for card in setup.capabilities):
        text = (
            "No release that cudawhy knows has code for this card. "
            "Try the newest one, or a nightly, from https://pytorch.org/get-started/locally/."
        )
        return [Install(text)]
    cpu_build = None if has_torch else f"{{pip}} install torch{index_option('cpu')}"
    return [
        Advice("Do not reinstall torch, CUDA or the driver: the card itself is too old."),
        ON_THE_CPU,
        Install("Any torch runs on the CPU, and the CPU build is the smallest.", cpu_build),
        Rerun(
            f"For a GPU, use a hosted one (Colab and Kaggle have free tiers), or another card. {_oldest_cards(setup)}"
        ),
    ]


def _one_card_at_a_time(served: Sequence[Setup], setup: Setup) -> list[Step]:
    steps = []
    lead = "No one build serves all these cards. Hide"
    if build := conda_build(setup, setup.driver, setup.torch[:2]) or conda_build(setup, setup.driver):
        text = f"No one build of PyTorch's own serves all these cards, but conda-forge's {build} does"
        text += f"{needs_of(build, setup)}. In a new conda environment:"
        steps, lead = [Install(text, conda_forge_command(build)), proof_step(setup.shell)], "Or hide"
    text = f"{lead} the odd one with CUDA_VISIBLE_DEVICES, or keep an environment for each. This lists their ids:"
    apart = Advice("A machine has one driver, so use one of these cards in it, and the other elsewhere.")
    steps.append(apart if setup.drivers.empty else Inspect(text, "nvidia-smi -L"))
    for one in served:
        if plan := plan_for(one, wanted_by(one)):
            build = plan.build
            text = f"For the {one.cards[0].name} alone: torch {build}{needs_of(build, one, with_driver=True)}."
            steps.append(Install(text, install_command(build, one)))
    return steps


def _oldest_cards(setup: Setup) -> str:
    """For the user's release and the newest. With none named, for the last release that kept each old card."""
    oldest: dict[Version, Version] = {}
    for build in wheels_for(setup.system):
        oldest[build.torch] = min(build.archs[0], oldest.get(build.torch, build.archs[0]))
    asked = [torch for torch in sorted(oldest) if torch[:2] == setup.torch[:2]]
    releases = [*asked[-1:], max(oldest)] if asked else [torch for torch in sorted(oldest) if torch >= (2,)]
    last = {oldest[torch]: torch for torch in releases}
    parts = [
        f"{sm(card)}{f' ({TYPICAL_CARDS[card][0]})' if card in TYPICAL_CARDS else ''} for torch {dotted(torch)}"
        for card, torch in sorted(last.items())
        if not any(older < card and last[older] > torch for older in last)
    ]
    return f"The oldest that would do: {', '.join(parts)}."
