"""Changes to the lines of a file, and how they are told."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from cudawhy.model.pins import Spot, Syntax
from cudawhy.model.steps import EditFile, Step
from cudawhy.model.text import one_line
from cudawhy.tables.builds import Build
from cudawhy.tables.rows import dotted

END = 10**9


class Replace(NamedTuple):
    spot: Spot
    text: str


class Delete(NamedTuple):
    spot: Spot


class Add(NamedTuple):
    path: str
    after: int  # a line, or END
    lines: tuple[str, ...]


Edit = Replace | Delete | Add | Step


def wanted_versions(build: Build) -> dict[str, str]:
    """A companion's is empty where none goes with this build."""
    return {"torch": dotted(build.torch), "torchvision": build.torchvision, "torchaudio": build.torchaudio}


def beside(spot: Spot, *texts: str, below: bool = False) -> Add:
    """New lines of the same kind as this one. Above it is the safe place, since it may be continued."""
    prefix = " " * spot.indent + "- " if spot.syntax is Syntax.ITEM else ""
    return Add(spot.origin.source, (spot.origin.line or 1) - (not below), tuple(prefix + text for text in texts))


def told(edits: Iterable[Edit]) -> list[Step]:
    """Lines are added and deleted last, from the bottom up, so that every number holds when its step comes."""
    unique = list(dict.fromkeys(edits))
    moving = [edit for edit in unique if isinstance(edit, Add) or (isinstance(edit, Delete) and _is_line(edit.spot))]
    steps = [step for edit in unique if edit not in moving for step in _within_line(edit)]
    for (path, deletes), run in groupby(sorted(moving, key=_place), lambda it: (_place(it)[0], isinstance(it, Delete))):
        if deletes:
            steps.append(EditFile(f"In {path}, delete {_lines({-int(_place(edit)[1]) for edit in run})}."))
        else:
            steps += [_added(path, edit) for edit in run if isinstance(edit, Add)]
    return steps + [edit for edit in unique if isinstance(edit, Step)]


def _is_line(spot: Spot) -> bool:
    return spot.syntax in (Syntax.LINE, Syntax.ITEM)


def _place(edit: Add | Delete) -> tuple[str, float]:
    if isinstance(edit, Add):
        return one_line(edit.path), -edit.after - 0.5
    return one_line(edit.spot.origin.source), -(edit.spot.origin.line or 1)


def _within_line(edit: Edit) -> Iterator[Step]:
    if isinstance(edit, Replace | Delete):
        where = f"In {one_line(edit.spot.origin.source)}, line {edit.spot.origin.line},"
        text = edit.text if isinstance(edit, Replace) else ""
        if not text:
            yield EditFile(f"{where} delete `{edit.spot.written}`.")
        elif text != edit.spot.written:
            yield EditFile(f"{where} replace `{edit.spot.written}` with this.", text)


def _added(path: str, add: Add) -> Step:
    where = {0: "at the top", END: "at the end"}.get(add.after, f"after line {add.after}")
    indent = min(len(line) - len(line.lstrip()) for line in add.lines)
    text = f"In {path}, add {'these lines' if len(add.lines) > 1 else 'this line'} {where}"
    text += f", indented by {indent}." if indent else "."
    return EditFile(text, "\n".join(line[indent:] for line in add.lines))


def _lines(numbers: set[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda it: it[1] - it[0])]
    listed = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
    return f"line{'s' if len(numbers) > 1 else ''} {listed}"
