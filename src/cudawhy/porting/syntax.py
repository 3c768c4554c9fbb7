"""Syntax trees from tree-sitter, whose offsets are those of the text."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from tree_sitter import Language, Parser
from tree_sitter import Node as Node

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


@cache
def _parser(language: str) -> Parser:
    return Parser(Language(import_module(f"tree_sitter_{language}").language()))


def parse(text: str, language: str) -> Node:
    return _parser(language).parse(_NOT_ASCII.sub("_", text).encode()).root_node


def text_of(node: Node | None) -> str:
    """With _ for each character beyond ASCII: for comparing, and not for copying into an edit."""
    return (node.text or b"").decode() if node else ""


def field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def kind(node: Node | None) -> str:
    return node.type if node else ""


def parts(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra] if node else []


def walk(node: Node, *kinds: str) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if node.type in kinds:
            yield node
        waiting += reversed(node.named_children)


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def inside(node: Node, *kinds: str) -> Node | None:
    return next((one for one in ancestors(node) if one.type in kinds), None)
