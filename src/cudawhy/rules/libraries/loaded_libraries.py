"""The libraries that torch would load: missing, damaged, or another copy than its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudawhy.engine.machine_view import MachineView, seen
from cudawhy.engine.registry import Stage, rule
from cudawhy.model.diagnosis import Cause, Evidence, Finding, certain_if
from cudawhy.model.machine import Lack, LoadedLibrary
from cudawhy.model.results import Note, Result
from cudawhy.model.steps import Install, Step
from cudawhy.model.text import some
from cudawhy.rules.extensions.installed_extensions import lack_line
from cudawhy.rules.libraries.conflicts import NEWER_CPP_RUNTIME
from cudawhy.rules.libraries.installed_packages import overwritten_libraries, reinstalling, restoring
from cudawhy.tables.libraries import NVIDIA_FILE, TORCH_OWN_FILE, stem_of
from cudawhy.tables.paths import file_name, folder_of
from cudawhy.tables.rows import Version, dotted, version

# These come in several files that must be of one release.
_IN_PARTS = re.compile(r"cublas|cudnn")
_DRIVERS_OWN = re.compile(r"libcuda\.so|libnvidia-ml")
_OF_TORCH = re.compile(r"_C\..*|(?:lib)?shm\.\w+|typing_extensions")
_MAX_SHOWN = 3


@rule(Stage.LIBRARIES)
def what_torch_loads(view: MachineView) -> Iterator[Result]:
    overwritten = {library.path for library in overwritten_libraries(view)}  # which has a finding of its own
    lacks = [
        one for one in view.machine.torch_lacks if not (_DRIVERS_OWN.match(one.name) or one.provider in overwritten)
    ]
    by_folder: dict[str, list[LoadedLibrary]] = {}
    for library in view.machine.libraries:
        if library.shadows and library.shadows != library.path:
            by_folder.setdefault(folder_of(library.path), []).append(library)
    for group in by_folder.values():
        proof = [lack for lack in lacks if any(library.path in (lack.file, lack.provider) for library in group)]
        lacks = [lack for lack in lacks if lack not in proof]
        proven = [library for library in group if any(library.path in (one.file, one.provider) for one in proof)]
        if culprits := proven or list(filter(_is_risky, group)):
            yield _shadowed(culprits, group[0], proof, view)
        else:
            yield from _harmless(group)
    if lacks:
        yield _cannot_load(lacks, view)


def _versions(library: LoadedLibrary) -> tuple[Version, Version]:
    """Of the copy that loads, and the environment's. Both are empty unless both say more than the major version."""
    found, own = version(library.version), version(library.shadowed_version)
    length = min(len(found), len(own))
    return (found[:length], own[:length]) if length > 1 else ((), ())


def _is_risky(library: LoadedLibrary) -> bool:
    (found, own), stem = _versions(library), stem_of(library.name)
    if _IN_PARTS.match(stem):
        return found != own or not found
    return bool(TORCH_OWN_FILE.fullmatch(library.name)) or (stem == "nccl" and (found < own or not found))


def _way(library: LoadedLibrary) -> str:
    return library.found_by if library.found_by.isupper() else f"the search through {library.found_by}"


def _harmless(group: Sequence[LoadedLibrary]) -> Iterator[Note]:
    """A newer copy is meant to serve older programs, but people should know which NCCL they run."""
    for library in group:
        found, own = _versions(library)
        if found < own or (found != own and "nccl" in library.name):
            yield Note(
                f"{_way(library)} puts {library.path} ({dotted(found)}) in place of the wheel's {dotted(own)}. "
                "It has every symbol that torch needs."
            )
            return


def _line(library: LoadedLibrary) -> Evidence:
    own = f"{library.shadowed_package} {library.shadowed_version}" if library.shadowed_package else library.shadows
    how = "in place of" if _has_its_own(library) else "beside the other parts of"
    return seen(library.path, f"loads as {library.name}, {how} {own}")


def _has_its_own(library: LoadedLibrary) -> bool:
    return stem_of(library.shadows) == stem_of(library.name)


def _shadowed(culprits: list[LoadedLibrary], first: LoadedLibrary, proof: Sequence[Lack], view: MachineView) -> Finding:
    """`first` is the one that came first from that folder. It may have drawn the others in."""
    names = some(list(dict.fromkeys(library.name for library in culprits)), 2)
    replaced = [library for library in culprits if _has_its_own(library)]
    summary = f"{_way(first)} makes torch load {names} from {folder_of(first.path)}, "
    summary += "in place of its own" if replaced else "which does not belong to its own cuDNN"
    evidence = [*map(_line, culprits[:_MAX_SHOWN]), *map(lack_line, proof[:1])]
    word = view.setup.shell.word
    if first.found_by in view.variables:
        evidence.append(view.variable(first.found_by))
        fix = [view.without_entry(first.found_by, first.entry)]
    else:
        fix = [Install(f"Remove or rename {culprits[0].path}, or uninstall the package that put it there.")]
        if replaced and first.found_by != "RPATH" and view.host.system == "Linux":
            fix.append(view.first_on_the_library_path("Or put torch's own copy first.", folder_of(replaced[0].shadows)))
    if not replaced and first.shadowed_package and first.version:
        wheel = word(f"{first.shadowed_package}=={first.version}.*")
        fix.append(Install("Or install the wheel of that same cuDNN.", f"{{pip}} install --no-deps {wheel}"))
    next_step = "Run your job once with that change." if view.usable else "Run `cudawhy check` where there is a GPU."
    confidence = certain_if(proof)
    finding = view.finding(Cause.LIBRARY_CONFLICT, confidence, summary, evidence, fix, None if proof else next_step)
    return replace(finding, subjects=tuple(library.name for library in culprits))


def _cannot_load(lacks: Sequence[Lack], view: MachineView) -> Finding:
    first, evidence = lacks[0], list(map(lack_line, lacks[:_MAX_SHOWN]))
    if first.kind == "version" and re.match("GLIBCXX|CXXABI", first.name):
        summary = f"torch needs a newer C++ runtime than {first.provider}"
        return view.certain(Cause.LIBRARY_CONFLICT, summary, evidence, NEWER_CPP_RUNTIME)
    absent = list(dict.fromkeys(lack.name for lack in lacks if lack.kind in ("library", "module")))
    damaged = list(dict.fromkeys(file_name(lack.provider) for lack in lacks if lack.kind == "damaged"))
    if not (absent or damaged):
        name = file_name(first.provider)
        summary = (
            f"torch cannot be imported: {file_name(first.file)} needs another version of {name or 'its libraries'}"
        )
        fix = _mending([name], view) if NVIDIA_FILE.fullmatch(name) else None
        return view.certain(Cause.LIBRARY_CONFLICT, summary, evidence, fix or reinstalling(view))
    faults = [f"{some(absent)} cannot be found"] if absent else []
    if damaged:
        faults += [
            f"{some(damaged)} {'are' if damaged[1:] else 'is'} damaged, as when a disk fills up during an install"
        ]
    summary = f"torch cannot be imported: {', and '.join(faults)}"
    fix = _mending([*absent, *damaged], view, damaged)
    return view.certain(Cause.LIBRARY_MISSING, summary, evidence, fix or None)


def _mending(names: Sequence[str], view: MachineView, damaged: Sequence[str] = ()) -> list[Step]:
    """A step for each of them. Installing torch again does not repair a wheel of NVIDIA's that is already there."""
    of_nvidia = [name for name in names if NVIDIA_FILE.fullmatch(name)]
    pins = (restoring(of_nvidia, view) if of_nvidia else None) or []
    rest = [name for name in names if not (pins and name in of_nvidia)]
    of_torch = [name for name in rest if _OF_TORCH.fullmatch(name) or TORCH_OWN_FILE.fullmatch(name) or name in damaged]
    steps = [*pins, *(reinstalling(view) if of_torch else ())]
    if (others := [name for name in rest if name not in of_torch]) and (steps or view.host.system == "Linux"):
        path = "LD_LIBRARY_PATH" if view.host.system == "Linux" else "PATH"
        steps.insert(0, Install(f"Install the package that has {some(others)}, or add its folder to {path}."))
    return steps
