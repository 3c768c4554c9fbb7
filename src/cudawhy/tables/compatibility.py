"""Which code runs on which card and driver."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from cudawhy.tables.builds import Build, arm_builds, builds
from cudawhy.tables.cards import generation_of
from cudawhy.tables.defects import defects_of
from cudawhy.tables.rows import Version
from cudawhy.tables.solver import Wanted, best_of
from cudawhy.tables.toolkits import oldest_driver

# These chips take only code made for them, and their code runs nowhere else (DEVICE_REQUIREMENT in torch.cuda).
JETSON = frozenset({(3, 2), (5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0)})
# 0.3.0, the one release with code for sm_30, is judged but never offered: no code of today runs on it.
_OLDEST_OFFERED = (0, 3, 1)


def machine_code_runs(archs: Iterable[Version], card: Version) -> bool:
    return any(arch == card or (arch[0] == card[0] and arch < card and not JETSON & {arch, card}) for arch in archs)


def code_runs(archs: Iterable[Version], ptx: Iterable[Version], card: Version) -> bool:
    return machine_code_runs(archs, card) or any(arch <= card for arch in ptx)


def cuda_predates(cuda: Version, card: Version) -> bool:
    """Whether cuBLAS and cuDNN of that CUDA lack the card's generation. PTX in torch does not make up for that."""
    generation = generation_of((8, 0) if card == (8, 9) else card)  # Ada runs Ampere's code
    return generation is not None and cuda < generation.first_cuda


def build_runs(build: Build, card: Version) -> bool:
    return code_runs(build.archs, build.ptx, card) and not cuda_predates(build.cuda, card)


def driver_serves(driver: Version, cuda: Version, system: str) -> bool | None:
    needed = oldest_driver(cuda, system)
    return None if needed is None else driver >= needed[: len(driver)]


def card_has_driver_for(card: Version, cuda: Version) -> bool:
    generation = generation_of(card)
    if generation is None or generation.last_driver is None:
        return True
    return driver_serves((generation.last_driver,), cuda, "linux") is not False


def contested(build: Build, card: Version) -> bool:
    """A published list gives this build sm_61, and a report shows it without (`torch-windows-cu128-2.8`)."""
    return (build.torch, build.tag, build.system, build.channel) == ((2, 8, 0), "cu128", "windows", "") and card < (7,)


def build_fits(build: Build, cards: Collection[Version], driver: Version) -> bool:
    """It has machine code for every card, and the driver, if that is known, runs it."""
    runs = all(machine_code_runs(build.archs, card) and not cuda_predates(build.cuda, card) for card in cards)
    runs = runs and not any(contested(build, card) for card in cards)
    runs = runs and not any(defect.common for defect in defects_of(build, cards))
    return runs and (not driver or bool(driver_serves(driver, build.cuda, build.system)))


def too_old_for_any_build(card: Version) -> bool:
    return card < min(build.archs[0] for build in builds() if build.torch >= _OLDEST_OFFERED)


def wheels_for(system: str) -> list[Build]:
    return arm_builds() if system == "linux-arm" else [build for build in builds() if build.system == system]


def fitting_builds(cards: Collection[Version], system: str, driver: Version = ()) -> Sequence[Build]:
    return _fitting_builds(frozenset(cards), system, driver)


@lru_cache(256)  # one answer asks several times
def _fitting_builds(cards: frozenset[Version], system: str, driver: Version) -> tuple[Build, ...]:
    return tuple(
        build
        for build in wheels_for(system)
        if build.torch >= _OLDEST_OFFERED
        and build_fits(build, cards, driver)
        and all(card_has_driver_for(card, build.cuda) for card in cards)
    )


def best_build(
    cards: Collection[Version], system: str, driver: Version = (), python: Version = (), keep: Version = ()
) -> Build | None:
    """A build with machine code for every card, chosen as `solver.best_of` does."""
    return best_of(fitting_builds(cards, system, driver), Wanted(cards, driver, python, keep))
