"""Parses TOML, and keeps the line of each string, which the parser forgets."""

import re
import sys
from typing import Any

from cudawhy.collect.project.files import File
from cudawhy.model.pins import Spot, Syntax

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

_MARK = "\ue000"
_STRING = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\n]*'"""
_DEEP_KEY = re.compile(r"""\.(?: *[\w"'-]+ *\.){100}""")  # the parser's time grows with the square of a key's parts
_TOKEN = re.compile(
    r'#.*|"""(?:[^\\]|\\[\s\S])*?(?:"{3,5}|\Z)'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)"
    rf"|^[ \t]*\[\[?[\w-]+\..*|(?:{_STRING})[ \t]*[=.]|({_STRING})|[\"'].*",
    re.MULTILINE,
)


class Text(str):
    line = 1
    written = ""  # with its quotes


class Toml:
    def __init__(self, file: File, text: str) -> None:
        self.file = file
        self._strings: list[tuple[int, str]] = []
        self._line, self._offset = 1, 0
        text = _TOKEN.sub(self._marked, text.replace(_MARK, ""))
        if deep := _DEEP_KEY.search(text):
            raise file.error(text.count("\n", 0, deep.start()) + 1, "this key is nested too deeply")
        try:
            self.root: Table = self._located(tomllib.loads(text))
        except (RecursionError, ValueError) as error:
            cause = "nested too deeply" if isinstance(error, RecursionError) else str(error).rsplit(" (at ")[0]
            line = re.search(r"\(at line (\d+)", str(error))
            raise file.error(int(line[1]) if line else len(file.lines), f"not valid TOML: {cause}") from None

    def _marked(self, token: re.Match[str]) -> str:
        if not token[1]:
            return token[0]
        self._line += token.string.count("\n", self._offset, token.start())
        self._offset = token.start()
        self._strings.append((self._line, token[1]))
        # The parser reads strings slowly, so it is shown only those with an escape.
        rest = token[1][1:] if "\\" in token[1] else token[1][0]
        return f"{token[1][0]}{_MARK}{len(self._strings) - 1}{_MARK}{rest}"

    def _located(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(self._located(key)): self._located(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._located(item) for item in value]
        if not isinstance(value, str):
            return value
        mark = re.match(rf"{_MARK}([0-9]{{1,9}}){_MARK}", value)
        if not mark or int(mark[1]) >= len(self._strings):
            return Text(value)
        line, written = self._strings[int(mark[1])]
        text = Text(value[mark.end() :] or written[1:-1])
        text.line, text.written = line, written
        return text

    def spot(self, text: Text, syntax: Syntax = Syntax.STRING) -> Spot:
        written = text.written[1:-1] or text if syntax is Syntax.STRING else text.written
        return self.file.spot(text.line, written, syntax)

    def find(self, pattern: str, after: int = 0) -> tuple[int, str]:
        """The first line after another that holds the pattern, and its match. Line 0 where there is none."""
        search = re.compile(pattern).search
        found = ((number, search(line)) for number, line in enumerate(self.file.lines[after:], after + 1))
        return next(((number, match[0]) for number, match in found if match), (0, ""))

    def table(self, parent: Table, *keys: str) -> Table:
        for key in keys:
            parent = self._checked(parent.get(key, {}), dict, key, "a table")
        return parent

    def items(self, parent: Table, key: str) -> list[Any]:
        items: list[Any] = self._checked(parent.get(key, []), list, key, "a list")
        return items

    def tables(self, parent: Table, key: str) -> list[Table]:
        """A list of tables, which may be written as one table."""
        items = [parent[key]] if isinstance(parent.get(key), dict) else self.items(parent, key)
        return [self._checked(item, dict, key, "a list of tables") for item in items]

    def texts(self, parent: Table, key: str) -> list[Text]:
        return [self._checked(item, Text, key, "a list of strings") for item in self.items(parent, key)]

    def text(self, parent: Table, key: str) -> Text:
        text: Text = self._checked(parent.get(key, Text()), Text, key, "a string")
        return text

    def _checked(self, value: Any, kind: type, key: str, expected: str) -> Any:
        if isinstance(value, kind):
            return value
        line = self.find(rf"(?<![\w-]){re.escape(key)}[\"']?\s*[=\]]")[0]
        raise self.file.error(value.line if isinstance(value, Text) else line or 1, f"`{key}` must be {expected}")
