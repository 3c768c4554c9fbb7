"""The libraries that torch would load: missing, damaged, or another copy than its own."""

import re
from collections.abc import Iterator, Sequence

from cudawhy.knowledge.libraries import NVIDIA_FILE, TORCH_OWN_FILE, file_name, folder_of, stem_of
from cudawhy.knowledge.tables import Version, dotted, version
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Evidence, Finding, Step
from cudawhy.model.machine import Lack, LoadedLibrary
from cudawhy.rules.checking.extensions import lack_line
from cudawhy.rules.checking.packages import reinstalling, restoring
from cudawhy.rules.checking.scene import Outcome, Scene, seen, some
from cudawhy.rules.fitting.checks import Note
from cudawhy.rules.loader import NEWER_CPP_RUNTIME

# These come in several files that must be of one release.
_IN_PARTS = re.compile(r"cublas|cudnn")
_DRIVERS_OWN = re.compile(r"libcuda\.so|libnvidia-ml")
_MAX_SHOWN = 3


def what_torch_loads(scene: Scene) -> Iterator[Outcome]:
    lacks = [lack for lack in scene.machine.torch_lacks if not _DRIVERS_OWN.match(lack.name)]
    strangers = [one for one in scene.machine.libraries if one.shadows and one.shadows != one.path]
    sources: dict[tuple[str, str], list[LoadedLibrary]] = {}
    for library in strangers:
        sources.setdefault((library.found_by, library.entry), []).append(library)
    for group in sources.values():
        paths = {library.path for library in group}
        proof = [lack for lack in lacks if _blames(lack, paths, group)]
        lacks = [lack for lack in lacks if lack not in proof]
        yield from _shadowed(group, proof, scene)
    if lacks:
        yield _cannot_load(lacks, scene)


def _blames(lack: Lack, paths: set[str], group: Sequence[LoadedLibrary]) -> bool:
    """A lack names a file as the loader spelt it, and the group with its links followed."""
    spelt = {f"{library.entry.rstrip('/')}/{library.name}" for library in group} | {one.entry for one in group}
    return not {lack.file, lack.provider}.isdisjoint((paths | spelt) - {""})


def _release(path: str, package: str, scene: Scene) -> Version:
    owner = scene.machine.package(package)
    return version(owner.version) if owner else version(file_name(path).partition(".so.")[2])


def _versions(library: LoadedLibrary, scene: Scene) -> tuple[Version, Version]:
    """Of the copy that loads, and the environment's. Both are empty unless both say more than the major version."""
    found, own = (
        _release(library.path, library.package, scene),
        _release(library.shadows, library.shadowed_package, scene),
    )
    length = min(len(found), len(own))
    return (found[:length], own[:length]) if length > 1 else ((), ())


def _is_risky(library: LoadedLibrary, scene: Scene) -> bool:
    found, own = _versions(library, scene)
    stem = stem_of(library.name)
    if TORCH_OWN_FILE.fullmatch(library.name):
        return True
    return bool(found != own or not found) if _IN_PARTS.match(stem) else stem == "nccl" and (found < own or not found)


def _line(library: LoadedLibrary, scene: Scene) -> Evidence:
    owner = scene.machine.package(library.shadowed_package)
    own = f"{owner.name} {owner.version}" if owner else library.shadows
    return seen(library.path, f"loads as {library.name}, in place of {own}")


def _shadowed(group: list[LoadedLibrary], proof: Sequence[Lack], scene: Scene) -> Iterator[Outcome]:
    risky = [library for library in group if _is_risky(library, scene)]
    first = group[0]
    by = first.found_by if first.found_by.isupper() else f"the search through {first.found_by}"
    if not (proof or risky):
        differing = [(one, *_versions(one, scene)) for one in group if len(set(_versions(one, scene))) > 1]
        # A newer one is meant to serve older programs, but people should know which NCCL they run.
        for library, found, own in [one for one in differing if one[1] < one[2] or "nccl" in one[0].name][:1]:
            yield Note(
                f"{by} puts {library.path} in place of the wheel's {dotted(own)}. That is "
                f"{'older' if found < own else 'newer'}, and has every symbol that torch needs."
            )
        return
    culprits = [one for one in group if any(_blames(lack, {one.path}, [one]) for lack in proof)] or risky
    names = some(list(dict.fromkeys(library.name for library in culprits)), 2)
    summary = f"{by} makes torch load {names} from {folder_of(culprits[0].path)}, in place of its own"
    evidence = [*(_line(one, scene) for one in culprits[:_MAX_SHOWN]), *map(lack_line, proof[:1])]
    if first.found_by in scene.variables:
        evidence.append(scene.variable(first.found_by))
        fix = [scene.without_entry(first.found_by, first.entry)]
    else:
        fix = [Step(f"Remove or rename {culprits[0].path}, or uninstall the package that put it there.")]
        if scene.host.system == "Linux":
            home = scene.setup.shell.word(folder_of(culprits[0].shadows))
            fix.insert(
                0,
                Step(
                    "Put torch's own copy first.",
                    f'export LD_LIBRARY_PATH={home}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"',
                ),
            )
    confidence = Confidence.CERTAIN if proof else Confidence.LIKELY
    next_step = None if proof else "Run `cudawhy check` where there is a GPU: its trial uses these libraries."
    next_step = "Run your job once with that change." if next_step and scene.usable else next_step
    yield scene.finding(Cause.LIBRARY_CONFLICT, confidence, summary, evidence, fix, next_step)


def _cannot_load(lacks: Sequence[Lack], scene: Scene) -> Finding:
    first, evidence = lacks[0], list(map(lack_line, lacks[:_MAX_SHOWN]))
    absent = list(dict.fromkeys(lack.name for lack in lacks if lack.kind == "library"))
    if first.kind == "version" and re.match("GLIBCXX|CXXABI", first.name):
        summary = f"torch needs a newer C++ runtime than {first.provider}"
        return scene.finding(Cause.LIBRARY_CONFLICT, Confidence.CERTAIN, summary, evidence, NEWER_CPP_RUNTIME)
    if absent:
        fix = restoring(absent, scene) if any(NVIDIA_FILE.fullmatch(name) for name in absent) else None
        summary = f"torch cannot be imported: {some(absent)} cannot be found"
        if not fix and any(TORCH_OWN_FILE.fullmatch(name) for name in absent):
            fix = reinstalling(scene)
        elif not fix and scene.host.system == "Linux":
            fix = [Step(f"Install the package that has {absent[0]}, or add its folder to LD_LIBRARY_PATH.")]
        return scene.finding(Cause.LIBRARY_MISSING, Confidence.CERTAIN, summary, evidence, fix)
    name = file_name(first.provider)
    fix = restoring([name], scene) or reinstalling(scene)
    if first.kind == "damaged":
        summary = f"torch cannot be imported: {name} is damaged, as when a disk fills up during an install"
        return scene.finding(Cause.LIBRARY_MISSING, Confidence.CERTAIN, summary, evidence, fix)
    summary = f"torch cannot be imported: {file_name(first.file)} needs another version of {name or 'its libraries'}"
    return scene.finding(Cause.LIBRARY_CONFLICT, Confidence.CERTAIN, summary, evidence, fix)
