"""The toolkit, compiler and architectures that go together in a build of an extension."""

from collections.abc import Collection
from typing import NamedTuple

from cudawhy.tables.builds import Build, oldest_gcc
from cudawhy.tables.compatibility import driver_serves, machine_code_runs
from cudawhy.tables.rows import Version, dotted
from cudawhy.tables.toolkits import Toolkit, toolkits, visual_studio_year

_FAR_FUTURE_MSC_VER = 9999
_WIDELY_PACKAGED = (11,)  # of both gcc and clang, so that a step up does not land on another old one


class Compiler(NamedTuple):
    kind: str  # "gcc", "clang" or "msvc"
    version: Version  # of Visual Studio, its year and perhaps its _MSC_VER

    def __str__(self) -> str:
        return f"{_name(self.kind)} {_number(self.version)}"


class CompilerRange(NamedTuple):
    kind: str
    oldest: Version
    newest: Version  # (6,) includes 6.5. Either bound is empty where no source gives it.

    def too_old(self, compiler: Compiler) -> bool:
        return compiler.version < self.oldest[: len(compiler.version)]

    def too_new(self, compiler: Compiler) -> bool:
        return bool(self.newest) and compiler.version[: len(self.newest)] > self.newest

    def holds(self, compiler: Compiler) -> bool:
        return compiler.kind == self.kind and not self.too_old(compiler) and not self.too_new(compiler)

    def nearest_to(self, compiler: Compiler) -> Compiler:
        if self.holds(compiler):
            return compiler
        if self.kind == "msvc":
            return Compiler(self.kind, self.newest)
        if compiler.kind == self.kind and self.too_old(compiler):
            return Compiler(self.kind, min(max(self.oldest, _WIDELY_PACKAGED), self.newest)[:1])
        return Compiler(self.kind, self.newest[:1])

    @property
    def versions(self) -> str:
        if self.oldest and self.newest and self.oldest != self.newest:
            return f"{_number(self.oldest)} to {_number(self.newest)}{'.x' if self.newest < self.oldest else ''}"
        if self.oldest:
            return _number(self.oldest) + ("" if self.newest else " or newer")
        return f"{_number(self.newest)} or older" if self.newest else "unknown"

    def __str__(self) -> str:
        return f"{_name(self.kind)} {self.versions}"


def _name(kind: str) -> str:
    return "Visual Studio" if kind == "msvc" else kind


def _number(number: Version) -> str:
    if number[0] > 2000 and len(number) > 1:
        return f"{number[0]} (toolset 14.{number[1] % 100:02})"
    return dotted(number)


def usable_kind(compiler: Compiler | None, system: str) -> str:
    """nvcc takes MSVC alone on Windows, and gcc or clang on Linux."""
    if system == "windows":
        return "msvc"
    return "clang" if compiler and compiler.kind == "clang" else "gcc"


def compilers_for(toolkit: Toolkit, kind: str, torch: Version = ()) -> CompilerRange:
    oldest, newest = toolkit.compilers[kind]
    last = toolkit.newest_msc_ver
    if kind == "msvc" and last and visual_studio_year(last + 1) == newest < visual_studio_year(_FAR_FUTURE_MSC_VER):
        newest = (*newest, last)  # it refuses the later updates of a year that has since ended
    return CompilerRange(kind, max(oldest, oldest_gcc(torch) if kind == "gcc" else ()), newest)


def target_for(card: Version, toolkit: Toolkit, build: Build | None = None) -> Version | None:
    """The card's own architecture, or the nearest whose code runs on it.

    Torch refuses a TORCH_CUDA_ARCH_LIST entry that it does not know, so one newer than its own CUDA is avoided.
    """
    known_to_torch = toolkits().get(build.cuda, toolkit).archs if build else toolkit.archs
    runnable = (arch for arch in toolkit.archs if arch in known_to_torch and machine_code_runs([arch], card))
    return max(runnable, default=None)


def toolkit_serves(toolkit: Toolkit, cards: Collection[Version], system: str, driver: Version) -> bool:
    targeted = all(card in toolkit.archs for card in cards)
    return targeted and (not driver or bool(driver_serves(driver, toolkit.cuda, system)))


def best_toolkit(
    cards: Collection[Version],
    system: str,
    driver: Version,
    build: Build | None,
    have: Version = (),
    compiler: Compiler | None = None,
    keep: bool = True,
    own_targets: bool = True,
) -> Toolkit | None:
    """Keeps the user's toolkit, then their compiler, if it can. Otherwise the toolkit that torch was built with.

    Without `own_targets`, one that makes older code which runs on the cards is as good.
    """
    kind, torch = usable_kind(compiler, system), build.torch if build else ()
    aim = build.cuda if build else have

    def usable(kit: Toolkit) -> bool:
        if build and (kit.cuda[0] != build.cuda[0] or (build.cuda < (11,) and kit.cuda not in (build.cuda, have))):
            return False  # before CUDA 11, each minor version has a runtime library of its own
        compilers = compilers_for(kit, kind, torch)
        some_compiler = not compilers.too_new(Compiler(kind, compilers.oldest))
        return some_compiler and toolkit_serves(kit, (), system, driver) and all(target_for(c, kit) for c in cards)

    def merit(kit: Toolkit) -> tuple[object, ...]:
        return (
            not own_targets or all(card in kit.archs for card in cards),
            keep and kit.cuda == have,
            compiler is None or compilers_for(kit, kind, torch).holds(compiler),
            -abs(kit.cuda[0] - aim[0]) if aim else 0,
            -abs(kit.cuda[1] - aim[1]) if aim[:1] == kit.cuda[:1] else 0,
            not driver or driver[:1] >= kit.driver[system][:1],  # so that its PTX runs too
            kit.cuda,
        )

    return max(filter(usable, toolkits().values()), key=merit, default=None)
