"""Headers and names that old torch gave an extension, and today's does not. tools/write_removed_names.py finds them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cudawhy.porting import manual_tasks
from cudawhy.porting.aten_tensors import is_on_a_tensor
from cudawhy.porting.c_file import CFile, Token
from cudawhy.porting.c_project import TH_NAME, CProject
from cudawhy.tables.rows import rows

BASE = "ATen/ATen.h"
# The headers through which extensions reach torch. The table is made for each of them together with BASE.
ENTRIES = (
    BASE,
    "torch/extension.h",
    "torch/types.h",
    "ATen/cuda/CUDAContext.h",
    "ATen/cuda/CUDAApplyUtils.cuh",
    "ATen/cuda/Atomic.cuh",
    "ATen/cuda/DeviceUtils.cuh",
)
_LIKE = {"torch/torch.h": "torch/extension.h", "torch/all.h": "torch/extension.h", "torch/script.h": "torch/types.h"}
_WITH_BASE = {BASE, "torch/extension.h", "torch/types.h"}
_OF_TORCH = re.compile(r"(torch|ATen|c10)/")
# Some of these live on in torch's internal headers, which the table does not cover.
_INTERNAL, _INTERNAL_HEADER = re.compile(r"at::native::|\w*[a-z]\w*$"), re.compile(r"ATen/(native|cuda/detail)/")
_FILE_STREAMS = {"ifstream", "ofstream", "fstream"}  # still declared, so not in the table, but no longer defined
_MACRO = re.compile(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+")
_OF_BASE = re.compile(r"Tensor$|AT_DISPATCH_")
_OPEN_NAMESPACE = re.compile(r"\busing\s+namespace\s+([\w:]+)|\bnamespace\s+(at|c10|torch)\s*\{")


class Removed(NamedTuple):
    header: str  # where it is today, if anywhere
    entries: frozenset[str]  # those that still bring it in


@cache
def removed(kind: str) -> dict[str, Removed]:
    table = (row for row in rows("removed_names") if row["kind"] == kind)
    return {row["name"]: Removed(row["header"], frozenset(row["entries"].split())) for row in table}


@cache
def _last_parts() -> frozenset[str]:
    return frozenset(name.rpartition("::")[2] for name in removed("name"))


def port_removed_headers(file: CFile, c: CProject) -> set[str]:
    """Gives the new headers."""
    new = set()
    foreign = c.foreign_includes(file)
    for include in (include for include in file.includes if include.name in foreign):
        folders = (include.name[: slash.end()] for slash in re.finditer("/", include.name))
        found = next(filter(None, map(removed("header").get, (include.name, *folders))), None)
        if not found or file.is_conditional(include.start, "__has_include"):
            continue
        if header := found.header:
            file.source.replace(include.start, include.end, f"<{header}>", f"{include.name} becomes {header}")
            new.add(header)
        else:
            file.source.leave(manual_tasks.REMOVED_HEADER, include.start)
    return new


def port_removed_names(file: CFile, c: CProject, included: set[str]) -> Iterator[str]:
    """Lists the names that are gone, and gives the headers that the others now need.

    `included` has the headers from outside the project that the file will see once it is ported.
    """
    included = {_LIKE.get(name, name) for name in included}
    is_old = any(one.source.edits for one in c.relatives(file))
    # A header that the table does not cover may bring in anything, so code that may work today is left.
    all_covered = set(filter(_OF_TORCH.match, included)) <= set(ENTRIES)
    if (is_old or all_covered) and not included & _WITH_BASE and any(map(_OF_BASE.match, file.words)):
        yield BASE
    if is_old and "fstream" not in included and file.words & _FILE_STREAMS:
        yield "fstream"
    for token, name in _uses(file, c):
        found = removed("name")[name]
        if not found.header:
            if is_old or not (_INTERNAL.match(name) and any(map(_INTERNAL_HEADER.match, included))):
                file.source.leave(manual_tasks.REMOVED_NAME, token.start, name)
        elif is_old or (all_covered and _OF_TORCH.match(found.header)):
            yield from [] if included & {found.header, *found.entries} else [found.header]


def _uses(file: CFile, c: CProject) -> Iterator[tuple[Token, str]]:
    """Of removed names that are still unported, and that the project does not guard or define."""
    words = {word for word in file.words & _last_parts() if not TH_NAME.fullmatch(word)}
    text = "\n".join(one.source.text for one in c.relatives(file)) if words else ""
    namespaces = [used or opened for used, opened in _OPEN_NAMESPACE.findall(text)]
    for place, token in enumerate(file.tokens):
        readings = _readings(file, place, namespaces) if token.text in words else []
        if name := next((one for one in readings if one in removed("name")), None):
            qualified = file.text_at(place - 1) in ("::", ".", "->")
            own = not qualified and (c.is_own(file, token.text) or re.search(rf"using [\w:]+::{token.text};", text))
            tested = token.text if token.macro is None else f"{token.text}|{file.text_at(token.macro)}"
            if not (own or file.source.is_edited(token.start) or file.is_conditional(token.start, rf"\b({tested})\b")):
                yield token, name


def _readings(file: CFile, place: int, namespaces: list[str]) -> list[str]:
    """The full names that a token may have."""
    name, before, after = file.text_at(place), file.text_at(place - 1), file.text_at(place + 1)
    if before in (".", "->"):
        if file.text_at(place - 4, 3) == "globalContext()":
            return [f"at::Context::{name}"]
        return [f"at::Tensor::{name}"] if after == "(" and is_on_a_tensor(file, place) else []
    if before == "::":
        while file.text_at(place - 1) == "::" and file.text_at(place - 2).isidentifier():
            place -= 2
            name = f"{file.text_at(place)}::{name}"
        name = name.removeprefix("return::")
        return [name, *(f"{namespace}::{name}" for namespace in namespaces)] if "::" in name else []
    if _MACRO.fullmatch(name):
        return [name]
    if not (after in ("(", "<", "::") or after.isidentifier()):
        return []
    # An open namespace may have a name that was once global too.
    return [*(f"{namespace}::{name}" for namespace in namespaces), *([name] if set(namespaces) <= {"at"} else [])]
