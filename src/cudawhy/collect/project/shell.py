"""Splits shell text into commands and words, keeping each word's line. Nothing is run."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_QUOTED = r""""(?:[^"\\]|\\[\s\S])*"|'[^']*'"""
_TOKEN = re.compile(
    rf"(?:[ \t]|\\\n)+|#.*|(?P<end>&&|\|\||[;&|()\n])|(?P<redirect>\d?[<>]+&?-?)"
    rf"|(?P<word>(?:{_QUOTED}|\$\{{[^}}\n]{{0,200}}\}}|\$\([^()]*\)|`[^`]*`|\\[\s\S]|[^\s;&|()<>])+)"
)
_PIECE = re.compile(rf"""{_QUOTED}|\\[\s\S]|(?:\$\{{[^}}\n]{{0,200}}\}}|[^"'\\])+""")
_VARIABLE = re.compile(r"(?<!\\)\$(?:(\w+)|\{(\w+)(:?[-+]|//?|%%?|##?)?((?:\$\{\w+\}|[^}]){0,200})\})")
_LONGEST_VALUE = 4000


class Token(NamedTuple):
    value: str
    written: str
    line: int


def commands(text: str, line: int, variables: Mapping[str, str], split: bool = True) -> Iterator[list[Token]]:
    """Lazy, so that a variable which one command sets reaches the next. An unknown variable stays as written."""
    words: list[Token] = []
    redirected = False
    for token in _TOKEN.finditer(text + "\n"):
        written = token[0]
        if token["end"] and words:
            yield words
            words = []
        elif token["word"] and redirected:
            # An unquoted `torch>=2` asks for any torch, and sends the output to a file named "=2".
            if words and written.startswith("=") and text[token.start() - 2 : token.start() - 1].strip():
                words[-1] = words[-1]._replace(written=words[-1].written + text[token.start() - 1] + written)
        elif token["word"]:
            value = "".join(_unquoted(piece, variables) for piece in _PIECE.findall(written))
            is_split = split and written.startswith("$") and "$" not in value
            words += [Token(part, written, line) for part in (value.split() if is_split else [value])]
        if token.lastgroup:
            redirected = token.lastgroup == "redirect"
        line += written.count("\n")
    if words:
        yield words


def _unquoted(piece: str, variables: Mapping[str, str]) -> str:
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == "\\":
        return piece[1:].strip("\n")
    if piece[0] == '"':
        return expanded(piece[1:-1], variables).replace("\\\n", "").replace('\\"', '"')
    return expanded(piece, variables)


def expanded(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: _value(match, variables), text[:_LONGEST_VALUE])[:_LONGEST_VALUE]


def _value(match: re.Match[str], variables: Mapping[str, str]) -> str:
    value, operator, word = variables.get(match[1] or match[2]), match[3] or "", match[4] or ""
    word = re.sub(r"\$\{?(\w+)\}?", lambda inner: variables.get(inner[1], inner[0]), word)
    if operator.endswith(("-", "+")):
        is_set = bool(value) or (value is not None and operator[0] != ":")
        return (value or "" if is_set else word) if operator.endswith("-") else word if is_set else ""
    if value is None or (word and not operator):
        return match[0]
    edited = _edited(value, operator, word)
    return match[0] if edited is None else edited


def _edited(value: str, operator: str, word: str) -> str | None:
    """As ${NAME/old/new}, ${NAME%end} and ${NAME#start} do. None for a pattern that is not understood."""
    if operator.startswith("/"):
        old, _, new = word.partition("/")
        return value.replace(old.replace("\\", ""), new[:100], -1 if operator == "//" else 1)
    if operator.startswith("%") and word.endswith("*") and len(word) > 1:
        return (value.split(word[:-1], 1) if operator == "%%" else value.rsplit(word[:-1], 1))[0]
    if "*" in word:
        return None
    return value.removesuffix(word) if operator.startswith("%") else value.removeprefix(word)
