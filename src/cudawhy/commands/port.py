"""Plans, writes if asked, and says what was done and what is left."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from cudawhy.extras import require
from cudawhy.model.diagnosis import Cause, Confidence, Evidence, Finding, Location
from cudawhy.model.errors import InputError
from cudawhy.model.porting import Change, Porting
from cudawhy.model.steps import ChangeCode, Inspect, Install, Step
from cudawhy.model.text import counted
from cudawhy.porting import write_and_undo
from cudawhy.porting.compiler_flags import ARCH_LIST, Target
from cudawhy.porting.manual_tasks import Task
from cudawhy.porting.patch import patch_of
from cudawhy.porting.project import C_SUFFIXES, Plan
from cudawhy.porting.source import Source
from cudawhy.tables.card_lookup import card_exactly
from cudawhy.tables.card_suggestions import nearest_cards
from cudawhy.tables.cards import card_named
from cudawhy.tables.legacy import torchvision_advice
from cudawhy.tables.rows import Version

_BY_CONFIDENCE = list(Confidence)
_LONGEST_LINE = 200
_INSTALL = "python -m pip install --no-build-isolation --no-deps ."


def port_folder(path: str, gpus: list[str], write: bool) -> Porting:
    root, target = _folder(path), _target(gpus)
    require("port", "tree-sitter", "tree-sitter-bash", "tree-sitter-cuda", "tree-sitter-python")
    from cudawhy.porting.plan import plan_for  # which imports them

    plan = plan_for(root, target)
    written = write and bool(plan.rewrites)
    if written:
        write_and_undo.write(root, plan.rewrites)
    changes, left = tuple(_changes(plan)), _by_hand(plan, written)
    command = shlex.join(["cudawhy", "port", _as_argument(path), *(word for gpu in gpus for word in ("--gpu", gpu))])
    summary = _summary(plan, len(changes), sum(len(finding.evidence) for finding in left), written)
    pending = [_pending(changes, summary, command)] if changes and not written else []
    steps = [*_build_steps(plan, path)] if plan.uses_torch and not pending else []
    if written:
        steps.append(Install("To take the changes back:", f"cudawhy port {shlex.quote(_as_argument(path))} --undo"))
    patch = patch_of(plan.rewrites).decode("utf-8", "surrogateescape")
    notes, unread = tuple(_notes(plan)), tuple(plan.project.unread)
    return Porting((*pending, *left), (), notes, summary, changes, written, tuple(steps), patch, unread=unread)


def undo_folder(path: str) -> Porting:
    swaps = write_and_undo.undo(_folder(path))
    changes = tuple(Change(str(file), None, "removed" if old is None else "restored") for file, _, old in swaps)
    return Porting(summary=f"undone: {counted(len(changes), 'file')} put back", changes=changes, written=True)


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _folder(path: str) -> Path:
    if not path or "\0" in path or not os.path.exists(path):
        raise InputError(f"cannot read '{path}': there is no such folder")
    if not os.path.isdir(path):
        raise InputError(f"{path} is a file. Give port the folder that holds the extension and its build script")
    return Path(path)


def _target(gpus: Iterable[str]) -> Target:
    capabilities: set[Version] = set()
    for name in gpus:
        if not (card := card_exactly(name) or card_named(name)):
            near = f" Nearest names: {', '.join(names)}." if (names := nearest_cards(name)) else ""
            raise InputError(f"the card '{name}' is not in cudawhy's tables.{near} --gpu also takes a capability: 8.6")
        capabilities.update(card.capabilities)
    return Target(sorted(capabilities))


def _changes(plan: Plan) -> Iterator[Change]:
    for path, before, _ in plan.rewrites:
        if before is None:
            yield Change(str(path), None, "new: a support file, which needs only torch")
            continue
        source = plan.project.sources[path]
        described = (edit for edit in source.edits if edit.what)
        yield from dict.fromkeys(Change(str(path), source.line_number(one.start), one.what) for one in described)


def _summary(plan: Plan, changes: int, left: int, written: bool) -> str:
    """Only a build shows that a project is ported, and port builds nothing."""
    rest = f"{counted(left, 'line')} to see to by hand"
    if changes:
        done = f"{counted(changes, 'change')} in {counted(len(plan.rewrites), 'file')}" + f", with {rest}" * bool(left)
        return f"rewritten, not yet built or run: {done}" if written else f"port would make {done}"
    if left:
        return f"nothing to rewrite, and {rest}"
    if unread := plan.project.unread:
        return f"undecided: nothing to port in what was read, but {counted(len(unread), 'file')} went unread"
    if not plan.uses_torch:
        return "nothing to port: no file here uses torch"
    return "nothing to port: none of the old interfaces that port knows is in use; nothing was built or run"


def _pending(changes: tuple[Change, ...], summary: str, command: str) -> Finding:
    first = next((Location(one.file, one.line) for one in changes if one.line), None)
    read = Inspect("Read the patch.", f"{command} --diff")
    apply = Install("Apply it. --undo takes it back.", f"{command} --write")
    return Finding(Cause.LEGACY_EXTENSION_API, Confidence.CERTAIN, summary, first, fix=(read, apply))


def _line_after(source: Source, offset: int) -> int:
    """In the file as it has been written."""
    earlier = (edit for edit in source.edits if edit.end <= offset)
    shift = sum(edit.text.count("\n") - source.text.count("\n", edit.start, edit.end) for edit in earlier)
    return source.line_number(offset) + shift


def _by_hand(plan: Plan, written: bool) -> list[Finding]:
    places: dict[Task, dict[tuple[str, int], tuple[str, list[str]]]] = {}
    for path, source in plan.project.sources.items():
        for task, offset, remark in sorted(source.leftovers, key=lambda one: one.offset):
            line = _line_after(source, offset) if written else source.line_number(offset)
            text = source.line(offset).strip()[:_LONGEST_LINE]
            places.setdefault(task, {}).setdefault((str(path), line), (text, []))[1].extend(filter(None, [remark]))
    findings = [
        Finding(
            task.cause,
            task.confidence,
            f"by hand: {task.summary}",
            Location(*next(iter(lines))),
            evidence=tuple(
                Evidence(*place, text, ", ".join(dict.fromkeys(remarks)) or None)
                for place, (text, remarks) in lines.items()
            ),
            fix=(ChangeCode(task.advice),),
            next=task.next,
        )
        for task, lines in places.items()
    ]
    return sorted(findings, key=lambda finding: _BY_CONFIDENCE.index(finding.confidence))


def _build_steps(plan: Plan, path: str) -> Iterator[Step]:
    """The project's own commands. A shell script is taken to run the Python scripts at and below its folder."""
    scripts = [
        source.path
        for source in plan.project.having(".sh")
        if re.match("make|build|compile", source.path.name) and re.search(r"(build|setup)\w*\.py", source.text)
    ]
    commands = {script: f"bash {shlex.quote(script.name)}" for script in scripts}
    for script in plan.ffi_scripts:
        as_cxx = any(script.parent in source.parents for source in plan.c_that_is_cxx)
        commands[script] = f"{'CC=g++ ' * as_cxx}python {shlex.quote(script.name)}"
    for script in (script for script in plan.aten_scripts if script.name == "setup.py"):
        in_place = _can_build_in_place(plan, script)
        commands[script] = "python setup.py build_ext --inplace" if in_place else _INSTALL
    setting = f'{ARCH_LIST}="{plan.target.arch_list}" ' if plan.target.cards else ""
    for script, command in commands.items():
        if not any(_covers(other, script) for other in scripts):
            folder = shlex.quote(_as_argument(os.path.normpath(os.path.join(path, script.parent))))
            yield Install(f"Build with {script}.", f"(cd {folder} && {setting}{command})")


def _can_build_in_place(plan: Plan, script: PurePosixPath) -> bool:
    """Not if an extension's package has no folder, and is made only by installing."""
    text = plan.project.sources[script].text
    packages = re.findall(r"""Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)\.\w+["']""", text)
    folders = (plan.project.root / script.parent / name.replace(".", "/") for name in packages)
    return "package_dir" in text or all(folder.is_dir() for folder in folders)


def _covers(shell_script: PurePosixPath, script: PurePosixPath) -> bool:
    return shell_script.parent in script.parents and (script.suffix != ".sh" or shell_script.parent != script.parent)


def _notes(plan: Plan) -> Iterator[str]:
    yield from plan.project.notes
    native = [str(source.path) for source in plan.project.having(*C_SUFFIXES)]
    if plan.rewrites and (advice := torchvision_advice(native)):
        yield advice
    scripts = (plan.project.sources[path] for path in (*plan.ffi_scripts, *plan.aten_scripts))
    if plan.rewrites and any("cuda.is_available()" in script.text for script in scripts):
        yield "The build leaves its CUDA code out where torch sees no GPU, so run it on the machine that has the card."
