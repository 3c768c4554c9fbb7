"""A C, C++ or CUDA file: its tokens, its includes, and what it defines.

Uses are found among the preprocessor's tokens, since the body of a macro has no syntax tree.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from cudawhy.porting.source import Source
from cudawhy.porting.syntax import Node, field, inside, kind, parse, text_of, walk

_TOKEN = re.compile(
    r"""(?P<skipped>[ \t\f\v\r]+|\\\n|/\*(?s:.*?)(?:\*/|\Z)|//(?:\\\n|.)*)
      | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z)
      | (?:u8|[uUL])?(?:"(?:\\(?s:.)|[^"\\\n])*"?|'(?:\\(?s:.)|[^'\\\n])*'?)
      | \.?\d(?:[eEpP][+-]|'?[\w.])* | [\w$]+ | :: | -> | (?s:.)""",
    re.VERBOSE,
)
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*([<"]([^>"\n]+)[>"])')
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(if|endif)(.*)", re.MULTILINE)
_BEFORE_A_USE = ("return", "else", "new", "const", "static", "inline", "public", "private")
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    text: str
    start: int
    end: int
    macro: int | None = None  # the place among the tokens of the name of the macro that this is part of


class Include(NamedTuple):
    name: str
    start: int  # of the name, with its brackets or quotes
    end: int
    line_start: int


class Call(NamedTuple):
    name: Token
    arguments: list[list[Token]]
    close: Token


def spelled(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)


def _lines(text: str) -> Iterator[list[Token]]:
    line: list[Token] = []
    for found in _TOKEN.finditer(text):
        if found[0] == "\n":
            yield line
            line = []
        elif not found["skipped"]:
            line.append(Token(found[0], found.start(), found.end()))
    yield line


def _live_lines(text: str) -> Iterator[list[Token]]:
    """Without what `#if 0` hides."""
    hidden = 0
    for line in filter(None, _lines(text)):
        directive = spelled(line[1:2]) if line[0].text == "#" else ""
        if not hidden:
            hidden = spelled(line[:4]) == "#if0"
            yield line
        elif directive.startswith("if"):
            hidden += 1
        elif directive == "endif" or (hidden == 1 and directive.startswith("el")):
            hidden -= 1


def declared_name(node: Node | None) -> str:
    while inner := field(node, "declarator") or field(node, "name"):
        node = inner
    return text_of(node)


class CFile:
    def __init__(self, source: Source) -> None:
        self.source = source
        # A quick look, which spares most files a reading. It may hold some from comments.
        self.mentioned_includes = [found[2] for found in _INCLUDE.finditer(source.text)]

    @cached_property
    def _read(self) -> tuple[list[Token], list[Include]]:
        tokens: list[Token] = []
        includes = []
        for line in _live_lines(self.source.text):
            if line[0].text != "#":
                tokens += line
            elif spelled(line[:2]) == "#define":
                macro = len(tokens)
                tokens += [token._replace(macro=macro) for token in line[2:]]
            elif found := _INCLUDE.match(self.source.text, line[0].start):
                includes.append(Include(found[2], *found.span(1), found.start()))
        return tokens, includes

    @property
    def tokens(self) -> list[Token]:
        """Those of the code and of its macros."""
        return self._read[0]

    @property
    def includes(self) -> list[Include]:
        return self._read[1]

    @cached_property
    def words(self) -> set[str]:
        return {token.text for token in self.tokens}

    @cached_property
    def tree(self) -> Node:
        return parse(self.source.text, "cuda")

    @cached_property
    def definitions(self) -> set[str]:
        names = {token.text for place, token in enumerate(self.tokens) if token.macro == place}
        for node in walk(self.tree, "function_definition", "type_definition", "alias_declaration", "enumerator"):
            # A macro before a block, as in TH_TENSOR_APPLY(...) { }, looks like a function with no type.
            if node.type != "function_definition" or field(node, "type"):
                names.add(declared_name(node) + "<" * (kind(node.parent) == "template_declaration"))
        bodies = (node for node in walk(self.tree, "struct_specifier", "class_specifier") if field(node, "body"))
        names.update(map(declared_name, bodies))
        return names | {name.rstrip("<") for name in names}

    def declares(self, name: str) -> bool:
        """Also as a prototype, a variable or a template's parameter, which all follow a word."""
        if name not in self.words:
            return False
        before = (self.tokens[place - 1] for place, token in enumerate(self.tokens) if token.text == name and place)
        words = (token.text for token in before if token.macro is None and token.text not in _BEFORE_A_USE)
        return name in self.definitions or (not name.isupper() and any(map(str.isidentifier, words)))

    def is_conditional(self, offset: int, test: str) -> bool:
        """Whether it stands in any branch of an #if whose test matches."""
        tests: list[str] = []
        for directive, rest in _CONDITION.findall(self.source.text, 0, offset):
            tests = tests[:-1] if directive == "endif" else [*tests, rest]
        return any(re.search(test, one) for one in tests)

    def functions(self, name: str) -> list[Node]:
        """Its definitions of that name that no #if guards."""
        found = (node for node in walk(self.tree, "function_definition") if declared_name(node) == name)
        return [node for node in found if not inside(node, "preproc_if", "preproc_else", "preproc_elif")]

    def text_at(self, place: int, count: int = 1) -> str:
        return spelled(self.tokens[max(place, 0) : max(place + count, 0)])

    def call_at(self, place: int) -> Call | None:
        if self.text_at(place + 1) != "(":
            return None
        arguments: list[list[Token]] = [[]]
        depth = 0
        for after in range(place + 2, len(self.tokens)):
            token = self.tokens[after]
            if not depth and token.text in _CLOSING:
                return Call(self.tokens[place], arguments if arguments != [[]] else [], token)
            depth += (token.text in _OPENING) - (token.text in _CLOSING)
            if not depth and token.text == ",":
                arguments.append([])
            else:
                arguments[-1].append(token)
        return None
