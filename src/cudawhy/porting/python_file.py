"""A Python file: its tree, and what its imported names stand for. tree-sitter also reads Python 2 and `async=`."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from cudawhy.porting.python_scopes import Variables
from cudawhy.porting.source import Source
from cudawhy.porting.syntax import Node, ancestors, field, kind, parse, parts, text_of

if TYPE_CHECKING:
    from cudawhy.porting.python_project import PythonProject

_ABSENCE = re.compile(r"\b(?:Import|ModuleNotFound|Name|Attribute)Error\b")
_VERSION_TEST = re.compile(
    r"version_info|sys\.version|__version__|(?i:(?:python|py|torch|numpy)_?version|py_?[23])|hasattr"
)


class Imported(NamedTuple):
    statement: Node
    node: Node  # its item in the statement
    name: str  # in full, as in torch.autograd.Function
    bound: str  # what the file calls it


def syntax_error(text: str) -> SyntaxError | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(text)
        except SyntaxError as error:
            return error
        except (ValueError, RecursionError, MemoryError):
            pass
    return None


def arguments_of(call: Node | None) -> list[Node]:
    return parts(field(call, "arguments"))


def keywords_of(call: Node | None) -> dict[str, Node]:
    return {text_of(field(one, "name")): one for one in arguments_of(call) if one.type == "keyword_argument"}


def call_of(function: Node | None) -> Node | None:
    parent = function.parent if function else None
    return parent if kind(parent) == "call" and field(parent, "function") == function else None


def owner_of(name: Node) -> Node | None:
    """The `a.b` of which this is the b."""
    return name.parent if kind(name.parent) == "attribute" and field(name.parent, "attribute") == name else None


def content_of(node: Node | None) -> Node | None:
    """The inside of a string that is all plain text."""
    inner = parts(node) if kind(node) == "string" else []
    return inner[1] if len(inner) == 3 and inner[1].type == "string_content" else None


class PythonFile:
    def __init__(self, source: Source, project: "PythonProject") -> None:
        self.source, self.project = source, project
        self.variables = cache(self._variables)

    @cached_property
    def tree(self) -> Node:
        return parse(self.source.text, "python")

    @cached_property
    def error(self) -> SyntaxError | None:
        """Why Python 3 refuses the file as it is."""
        return syntax_error(self.source.text)

    def nodes(self, pattern: str) -> Iterator[Node]:
        """The smallest node around each match. Only a file with a match is parsed."""
        for found in re.finditer(pattern, self.source.text):
            if node := self.tree.descendant_for_byte_range(*found.span()):
                yield node

    def names(self, *words: str) -> Iterator[Node]:
        present = "|".join(re.escape(word) for word in words if word in self.source.text)
        found = self.nodes(rf"\b(?:{present})\b") if present else ()
        return (node for node in found if node.type == "identifier")

    def text(self, node: Node) -> str:
        return self.source.text[node.start_byte : node.end_byte]

    @cached_property
    def imports(self) -> list[Imported]:
        found = []
        for statement in (word.parent for word in self.nodes(r"\bimport\b") if word.type == "import" and word.parent):
            module = text_of(field(statement, "module_name"))
            stars = [child for child in statement.children if child.type == "wildcard_import"]
            for item in (*statement.children_by_field_name("name"), *stars):
                name = text_of(field(item, "name") or item)
                bound = text_of(field(item, "alias")) or name
                found.append(Imported(statement, item, f"{module}{'.' * bool(module.strip('.'))}{name}", bound))
        return found

    def imports_from(self, package: str) -> bool:
        return package in self.source.text and any(f"{one.name}.".startswith(f"{package}.") for one in self.imports)

    def has_future(self, feature: str) -> bool:
        return any(one.name == feature and one.statement.type == "future_import_statement" for one in self.imports)

    def _variables(self, name: str) -> Variables:
        return Variables(self.names(name), (one.node for one in self.imports if one.bound.partition(".")[0] == name))

    def bindings(self, name: Node) -> list[Node]:
        return self.variables(self.text(name)).bindings(name)

    def meanings(self, node: Node | None) -> set[str]:
        """The full names that a name or a dotted name may stand for here. "" is a value that no import gave."""
        text = "".join(text_of(node).split())
        head, dot, rest = text.partition(".")
        if node is None or not re.fullmatch(r"[\w.]+", text):
            return set()
        return {name and name + dot + rest for name in self._origins(head, node, {self})}

    def means(self, node: Node | None, pattern: str) -> bool:
        """Whether all that it may stand for matches. Of several `import *`, only one need have the name."""
        if not any(one.bound.partition(".")[0] in ("*", text_of(node).partition(".")[0]) for one in self.imports):
            return False
        meanings = self.meanings(node)
        starred = node is not None and not self.variables(text_of(node).partition(".")[0]).bindings(node)
        fits = (any if starred and "" not in meanings else all)(re.fullmatch(pattern, one) for one in meanings)
        return bool(meanings) and fits

    def _origins(self, name: str, use: Node | None, seen: set["PythonFile"]) -> set[str]:
        """With no use, at the module's level."""
        if bindings := self.variables(name).bindings(use or self.tree):
            imported = {one.node: name if "." in one.bound else one.name for one in self.imports}
            found = {imported.get(one, "") for one in bindings}
            return {"" if self.project.hides(self, one.partition(".")[0]) else one for one in found}
        found = set()
        for star in (one.name[:-1] for one in self.imports if one.bound == "*"):
            module = self.project.module(self, star[:-1] if star.strip(".") else star)
            if module := module or self.project.module(self, f".{star[:-1]}"):
                found |= set() if module in seen else module._origins(name, None, seen | {module})
            else:
                found.add(star + name)
        return found

    def is_unbound(self, name: str, use: Node) -> bool:
        """Whether nothing but Python's own name can be meant. No `import *` of the standard library hides one."""
        origins = self._origins(name, use, {self})
        starred = not self.variables(name).bindings(use)
        return not origins or (starred and all(one.partition(".")[0] in sys.stdlib_module_names for one in origins))

    def builtin(self, name: str, use: Node) -> str:
        """How to write a built-in name at that place."""
        if self.is_unbound(name, use):
            return name
        return f"{self.module('builtins', use)}.{name}"

    def module(self, name: str, use: Node) -> str:
        """How to write a module of the standard library at that place. It is imported if need be."""
        if self.has_module(name, use) and self._origins(name, use, {self}) == {name}:
            return name
        alias = f"_{name}" if self.variables(name).mentions else name
        first = next(one for one in parts(self.tree) if one.type != "future_import_statement" and not _is_doc(one))
        self.source.insert(self.top_of(first), f"import {name}{f' as {alias}' * (alias != name)}\n")
        return alias

    def has_module(self, name: str, before: Node) -> bool:
        return any(
            one.name == name == one.bound or (one.bound.startswith(f"{name}.") and one.name == one.bound)
            for one in self.imports
            if one.statement.parent == self.tree and one.statement.end_byte <= before.start_byte
        )

    def replace(self, node: Node, text: str, what: str = "") -> None:
        self.source.replace(node.start_byte, node.end_byte, text, what)

    def in_place_of(self, statement: Node, statements: Sequence[str]) -> str:
        before = self.source.text[self.source.line_start(statement.start_byte) : statement.start_byte]
        return ("; " if before.strip() else f"\n{before}").join(statements)

    def without(self, statement: Node, gone: Sequence[Imported]) -> list[str]:
        """What is left of an import statement."""
        kept = ", ".join(self.text(one.node) for one in self.imports if one.statement == statement and one not in gone)
        module = field(statement, "module_name")
        return [f"{f'from {self.text(module)} ' if module else ''}import {kept}"] if kept else []

    def top_of(self, node: Node) -> int:
        """Where lines can be added before the top-level statement that holds the node, and the comments on it."""
        top = [node, *ancestors(node)][-2]
        while (above := top.prev_sibling) and above.type == "comment" and self.source.line_number(above.start_byte) > 2:
            gap = self.source.text[above.end_byte : top.start_byte]
            if gap != "\n" or self.source.line(above.start_byte)[0] != "#":
                break
            top = above
        return self.source.line_start(top.start_byte)

    def remove_items(self, items: Sequence[Node], what: str) -> None:
        """From one list or call, with their commas. Comments stay."""
        text = self.source.text
        last_kept = next((one for one in reversed(parts(items[0].parent)) if one not in items), None)
        in_a_tuple = kind(items[0].parent) == "tuple"
        if last_kept and in_a_tuple and kind(_following(last_kept)) != ",":
            self.source.insert(last_kept.end_byte, ",")  # a tuple of one needs it
        kept_end = last_kept.end_byte if last_kept and not in_a_tuple else len(text)
        for start, end in _spans_with_commas(items, text):
            if kept_end < start and text[end - 1] != "," and "#" not in text[kept_end:start]:
                start = kept_end  # the last items take the comma before them
            elif text[end : end + 1] == " " and not text[end : self.source.line_end(end)].lstrip().startswith("#"):
                end += 1
            elif text[start - 1] == " " and text[self.source.line_start(start) : start].strip():
                start -= 1
            self.source.remove(start, end, what)


def _spans_with_commas(items: Sequence[Node], text: str) -> list[tuple[int, int]]:
    """Neighbours share one span, and a comment before a comma is in none."""
    spans: list[tuple[int, int]] = []
    for item in items:
        start, after = item.start_byte, _following(item)
        end = after.end_byte if after and after.type == "," else item.end_byte
        if "#" in text[item.end_byte : end]:
            spans.append((start, item.end_byte))
            start = end - 1
        if spans and not text[spans[-1][1] : start].strip():
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _is_doc(statement: Node) -> bool:
    return statement.type == "expression_statement" and kind(parts(statement)[0]) == "string"


def _following(node: Node) -> Node | None:
    other = node.next_sibling
    return _following(other) if other and other.is_extra else other


def is_guarded(node: Node) -> bool:
    """Whether the project expects that the name may be absent: it tests a version, or catches the error."""
    for one in ancestors(node):
        if one.type in ("if_statement", "conditional_expression", "boolean_operator"):
            tests = [field(part, "condition") for part in (one, *parts(one))] if one.type == "if_statement" else [one]
            if any(_VERSION_TEST.search(text_of(test).replace(text_of(node), "")) for test in tests):
                return True
        elif one.type == "try_statement":
            tried = parts(field(one, "body"))
            short = all("import" in part.type for part in tried) or "\n" not in text_of(field(one, "body"))
            for caught in (text_of(field(part, "value")) for part in parts(one) if part.type == "except_clause"):
                if _ABSENCE.search(caught) or (short and re.match(r"$|(Base)?Exception\b", caught)):
                    return True
    return False
