"""Autograd functions that are made and then called. Their bodies and their callers stay, over a new base class."""

import re
from collections.abc import Iterator, Sequence

from cudawhy.porting import manual_tasks
from cudawhy.porting.project import support_text
from cudawhy.porting.python_file import PythonFile, owner_of
from cudawhy.porting.python_scopes import binder_of
from cudawhy.porting.syntax import Node, ancestors, field, kind, parts, text_of

_BASE = "_InstanceFunction"
_FUNCTION = {"torch.autograd.Function", "torch.autograd.function.Function"}
_STATIC_FORWARD = re.compile(r"@\s*(static|class)method\s+(@.*\s+)*def\s+forward\b|\bforward\s*=\s*staticmethod")
_OTHER_BASES = {f"torch.autograd.function.{name}" for name in ("InplaceFunction", "NestedIOFunction")}


def port_functions(file: PythonFile) -> None:
    if "Function" not in file.source.text or "autograd" not in file.source.text:
        return
    first = None
    for definition in (word.parent for word in file.nodes(r"\bclass\b") if word.type == "class" and word.parent):
        bases = parts(field(definition, "superclasses"))
        for base in bases:
            meanings = file.meanings(base)
            if not meanings & (_FUNCTION | _OTHER_BASES) or not _is_old(definition, file.project.files):
                continue
            name = text_of(field(definition, "name"))
            if file.means(base, "|".join(_FUNCTION)) and len(bases) == 1:
                file.replace(base, _BASE, f"{name} gets a base class that lets it be made and called as before")
                first = first or definition
            else:
                file.source.leave(manual_tasks.OLD_FUNCTION, definition.start_byte)
    if first and f"class {_BASE}(" not in file.source.text:
        file.source.insert(file.top_of(first), support_text("instance_function.py.in") + "\n\n")


def _is_old(definition: Node, everywhere: Sequence[PythonFile]) -> bool:
    members = parts(field(definition, "body"))
    plain = {text_of(field(one, "name")): one for one in members if one.type == "function_definition"}
    decorated = [text_of(one) for one in members if one.type == "decorated_definition"]
    if _STATIC_FORWARD.search(text_of(definition)):
        return False
    name = text_of(field(definition, "name"))
    if "forward" not in plain and not any(re.search(r"\bdef\s+forward\b", one) for one in decorated):
        holders = (use.parent for use in _uses(name, definition, everywhere))
        heirs = (text_of(one) for one in holders if kind(one) == "class_definition")
        return "__init__" in plain and not any(map(_STATIC_FORWARD.search, heirs))  # a base for others
    made, applied = _how_used(name, definition, everywhere)
    if made or applied:
        return made  # .apply() works on a forward that merely lacks @staticmethod
    receiver = parts(field(plain.get("forward"), "parameters"))[:1]
    return "__init__" in plain or [text_of(one) for one in receiver] == ["self"]


def _uses(name: str, definition: Node, everywhere: Sequence[PythonFile]) -> Iterator[Node]:
    """What holds each mention of the class. A file that has another class of that name means its own."""
    for file in (file for file in everywhere if name in file.source.text):
        for node in file.names(name):
            owner = owner_of(node)
            defined = [] if owner else [one.parent for one in file.bindings(node) if binder_of(one)]
            if (use := (owner or node).parent) and (not defined or definition in defined):
                yield use


def _how_used(name: str, definition: Node, everywhere: Sequence[PythonFile]) -> tuple[bool, bool]:
    made = applied = False
    for use in _uses(name, definition, everywhere):
        if use.type == "call":
            kept_as = text_of(field(use.parent, "left")) if kind(use.parent) == "assignment" else ""
            later = kept_as and f"{kept_as}.apply" in text_of([*ancestors(use)][-1])
            of_instance = bool(later) or text_of(field(use.parent, "attribute")) == "apply"
            made, applied = made or not of_instance, applied or of_instance
        applied = applied or text_of(field(use, "attribute")) == "apply"
    return made, applied
