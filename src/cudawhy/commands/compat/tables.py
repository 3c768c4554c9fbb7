"""The tables that answer a question with one side open. The docs' matrix is made of them too."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from cudawhy.engine.question import Question
from cudawhy.model.compatibility import Table
from cudawhy.repair.build_choice import builds_that_run
from cudawhy.repair.toolchain_choice import takes_the_compiler
from cudawhy.tables.builds import Build, plain_default, python_range
from cudawhy.tables.cards import Card, generation_of
from cudawhy.tables.compatibility import best_build, build_runs, fitting_builds, wheels_for
from cudawhy.tables.drivers import DriverRange, driver_number, drivers_for
from cudawhy.tables.releases import SYSTEMS
from cudawhy.tables.rows import Version, dotted, sm, span
from cudawhy.tables.solver import has_python
from cudawhy.tables.toolchains import compilers_for, toolkit_serves
from cudawhy.tables.toolkits import Toolkit, first_toolkit_for, last_toolkit_for, toolkits
from cudawhy.tables.typical_cards import TYPICAL_CARDS


def cards_of(archs: Sequence[Version]) -> str:
    names = [generation.name for generation in map(generation_of, (archs[0], archs[-1])) if generation]
    return f"{sm(archs[0])} to {sm(archs[-1])} ({' to '.join(dict.fromkeys(names))})"


def releases_of(chosen: Iterable[Build], pool: Iterable[Build]) -> str:
    """Such as "2.7.0 to 2.9.1, 2.11.0": a run ends at a release of `pool` that was not chosen."""
    torches = {build.torch for build in chosen}
    runs = (list(run) for kept, run in groupby(sorted({build.torch for build in pool}), torches.__contains__) if kept)
    return ", ".join(span(run[0], run[-1]) for run in runs)


def builds_by_tag(title: str, fitting: Sequence[Build], system: str, drivers: DriverRange) -> Table:
    rows = []
    for tag, group in groupby(sorted(fitting, key=lambda build: build.cuda, reverse=True), lambda build: build.tag):
        builds = list(group)
        pythons = span(*python_range(builds))
        releases = releases_of(builds, (build for build in wheels_for(system) if build.tag == tag))
        rows.append((tag, releases, str(drivers.with_cuda(builds[0].cuda, system)), pythons))
    return Table(title, ("Build", "torch", "Driver", "Python, by release"), tuple(rows))


def builds_of_release(torch: Version, system: str) -> Table:
    rows = tuple(
        (
            build.tag + (" *" if build.default else ""),
            cards_of(build.archs),
            str(DriverRange().with_cuda(build.cuda, system)),
            span(*build.pythons),
            build.torchvision or "-",
            build.torchaudio or "-",
        )
        for build in wheels_for(system)
        if build.torch == torch
    )
    plain = {"cpu": "; a plain pip install gives the CPU build", "": ""}.get(
        plain_default(torch, system), "; * is what a plain pip install gives"
    )
    title = f"Builds of torch {dotted(torch)} on {SYSTEMS[system]}{plain}"
    return Table(title, ("Build", "Cards", "Driver", "Python", "torchvision", "torchaudio"), rows)


def _kind(card: Version) -> tuple[str, str]:
    generation = generation_of(card)
    return f"{sm(card)} {generation.name if generation else ''}", ", ".join(TYPICAL_CARDS[card])


def cards_of_release(torch: Version, system: str) -> Table:
    builds = [build for build in wheels_for(system) if build.torch == torch]
    tags = {card: ", ".join(build.tag for build in builds if build_runs(build, card)) for card in TYPICAL_CARDS}
    rows = tuple((*_kind(card), tags[card]) for card in TYPICAL_CARDS if tags[card])
    return Table("The cards that they run on", ("Chip", "Such as", "Builds"), rows)


def card_matrix(system: str) -> Table:
    rows = []
    for card, names in TYPICAL_CARDS.items():
        fitting = fitting_builds([card], system)
        first, last, best = first_toolkit_for(card), last_toolkit_for(card), best_build([card], system)
        torch = releases_of(fitting, wheels_for(system)) or "none"
        drivers = drivers_for([Card(names[0], (card,))], system)
        rows.append((*_kind(card), torch, str(best or "-"), span(first, last) if first and last else "-", str(drivers)))
    columns = ("Chip", "Such as", "torch", "Best build", "Toolkit", "Driver")
    return Table(f"Cards on {SYSTEMS[system]}", columns, tuple(rows))


def toolkit_table(title: str, kits: Iterable[Toolkit]) -> Table:
    rows = tuple(
        (
            dotted(kit.cuda),
            f"{sm(kit.oldest_arch)} to {sm(kit.newest_arch)}",
            *(driver_number(kit.oldest_driver[system]) or "-" for system in ("linux", "windows")),
            *(compilers_for(kit, kind).versions for kind in ("gcc", "clang", "msvc")),
        )
        for kit in kits
    )
    return Table(title, ("CUDA", "Cards", "Linux driver", "Windows", "gcc", "clang", "Visual Studio"), rows)


def tables_for(question: Question) -> tuple[Table, ...]:
    setup, system = question.setup, question.setup.wheel_system
    if question.release.name:
        if setup.cards or (question.install and question.install.channel):
            return ()
        table = builds_of_release(setup.torch, system)
        return (table, cards_of_release(setup.torch, system)) if table.rows else ()
    if not setup.about_torch:
        return _toolkit_tables(question)
    if not (setup.cards or setup.driver or setup.python):
        return (card_matrix(system),)
    fitting = builds_that_run(setup, setup.driver)
    fitting = [build for build in fitting if has_python(build, setup.python)]
    return (builds_by_tag("Builds that run here", fitting, system, setup.drivers),) if fitting else ()


def _toolkit_tables(question: Question) -> tuple[Table, ...]:
    setup, compiler = question.setup, question.compiler
    if question.toolkit:
        return () if setup.cards else (toolkit_table("This toolkit", [question.toolkit]),)
    kits = [kit for kit in toolkits().values() if compiler and takes_the_compiler(question, kit, None)]
    kits = [kit for kit in kits if toolkit_serves(kit, setup.capabilities, setup.system, setup.driver)]
    return (toolkit_table(f"Toolkits that take {compiler}", kits),) if kits else ()
