"""Reads what pip is asked for: the words of a command, and requirements files with all that they include."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from cudawhy.collect.project.files import File, open_file, quoted
from cudawhy.collect.project.requirement import requirement
from cudawhy.model.errors import InputError
from cudawhy.model.pins import Format, Index, Pin, Project, Request, Role, Spot, Syntax, Tool, Variant
from cudawhy.tables.indexes import WHEELS

_MOST_FILES = 100
_MOST_PINS = 20_000
_SHORT = {
    "r": "requirement",
    "c": "constraint",
    "e": "editable",
    "i": "index-url",
    "f": "find-links",
    "U": "upgrade",
    "I": "ignore-installed",
    "t": "target",
    "p": "python",
    "C": "config-settings",
    "P": "upgrade-package",
}
_ROLES = {
    "index-url": Role.MAIN,
    "default-index": Role.MAIN,
    "extra-index-url": Role.EXTRA,
    "index": Role.EXTRA,
    "find-links": Role.LINKS,
}
_TAKES_VALUE = re.compile(
    r"requirements?|constraints?|editable|target|python(-version|-platform)?|config-settings?|trusted-host|hash|"
    r"(no|only)-binary|(default-)?timeout|(resume-)?retries|proxy|(client-)?cert|cache-dir|prefix|root|src|log|"
    r"platform|abi|implementation|progress-bar|use-(feature|deprecated)|(upgrade|index)-strategy|root-user-action|"
    r"(global|install)-option|exists-action|report|group|extra|overrides?|link-mode|prerelease|resolution|"
    r"torch-backend|exclude-newer|(upgrade|reinstall|no-build-isolation)-package"
)
_ABBREVIATED = {"extra-index": "extra-index-url", "find-link": "find-links", "no-dependencies": "no-deps"}
_COMMENT = re.compile(r"(?<!\S)#.*")
_WORD = re.compile(r"""(?:[^\s"']|"[^"]*"|'[^']*')+""")

Word = tuple[str, Spot]


class PipRun:
    """Gathers one request. `locate` finds the file that a command names, or gives None."""

    def __init__(self, tool: Tool, locate: Callable[[str], str | None] = lambda name: None) -> None:
        self.tool = tool
        self.pins: list[Pin] = []
        self.indexes: list[Index] = []
        self.flags: set[str] = set()
        self.notes: list[str] = []
        self._locate = locate
        self._seen: set[tuple[str, bool]] = set()

    def request(self) -> Request:
        return Request(self.tool, tuple(self.pins), tuple(self.indexes), flags=frozenset(self.flags))

    def command(self, words: Iterable[Word]) -> None:
        """The words after `pip install`. pip reads its own options before any file's."""
        arguments = sorted(_arguments(words), key=lambda argument: argument[0].startswith(("requirem", "constr")))
        for option, value, spot in arguments:
            if option.startswith(("requirement", "constraint")):
                if path := self._locate(value):
                    self.read(open_file(path), option.startswith("constraint"))
                else:
                    self._leave_unread(value, spot)
            elif option in ("", "editable"):
                try:
                    self.pins.append(requirement(value, spot))
                except ValueError as error:
                    self.notes.append(f"Line {spot.origin.line} was read only in part: {quoted(str(error))}.")
            else:
                self.option(option, value, spot)

    def _leave_unread(self, name: str, spot: Spot) -> None:
        self.notes.append(unread_note(name, spot))
        self.pins.append(Pin(spot, "", url=quoted(name)))  # so that it counts among the pins that were not judged

    def read(self, file: File, constraint: bool = False) -> None:
        key = (os.path.realpath(file.path), constraint)
        if key not in self._seen:
            self._seen.add(key)
            for number, line in _logical_lines(file):
                self.line(file, line, file.spot(number, ""), constraint)

    def line(self, file: File, text: str, place: Spot, constraint: bool = False) -> None:
        number = place.origin.line or 1
        if len(self.pins) + len(self.indexes) > _MOST_PINS:
            raise file.error(number, f"more than {_MOST_PINS} requirements")
        start = re.search(r"(?<!\S)-", text)
        wanted, rest = (text[: start.start()].strip(), text[start.start() :]) if start else (text, "")
        words = [(re.sub("[\"']", "", word), replace(place, written=quoted(word))) for word in _WORD.findall(rest)]
        options = list(_arguments(words))
        wanted = wanted or next((value for option, value, _ in options if option == "editable"), "")
        if wanted:
            with file.blaming(number):
                pin = requirement(wanted, replace(place, written=quoted(wanted if text[0] != "-" else text)))
            self.pins.append(replace(pin, constraint=constraint, hashed="--hash" in rest))
            if any(option in _ROLES for option, _, _ in options):
                self.indexes.append(Index(replace(place, written=quoted(rest)), quoted(rest), Role.IGNORED))
            return
        for option, value, spot in options:
            if not value and (option in _ROLES or _TAKES_VALUE.fullmatch(option)):
                raise file.error(number, f"--{option} needs a value")
            if option in ("requirement", "constraint"):
                self.include(file, value, spot, option == "constraint")
            elif option:
                self.option(option, value, spot)
        if not options or not options[0][0]:
            raise file.error(number, f"`{text[:80]}` is neither a requirement nor an option")

    def option(self, option: str, value: str, spot: Spot) -> None:
        if option == "torch-backend":
            self.indexes.append(Index(spot, f"{WHEELS}/{quoted(value)}", Role.EXPLICIT, option))
        elif option in _ROLES:
            abbreviated = option == "index" and self.tool is Tool.PIP  # pip takes any unique start of an option's name
            self.indexes.append(Index(spot, quoted(value), _ROLES["index-url" if abbreviated else option]))
        elif option == "no-index":
            self.indexes.append(Index(spot, "", Role.MAIN))
        else:
            self.flags.add(value if option == "index-strategy" else option)

    def include(self, file: File, name: str, spot: Spot, constraint: bool) -> None:
        number = spot.origin.line or 1
        if "://" in name or "${" in name or name.startswith(("//", "\\\\")):
            self._leave_unread(name, spot)
            return
        if len(self._seen) >= _MOST_FILES:
            raise file.error(number, f"more than {_MOST_FILES} files are included")
        try:
            included = open_file(file.beside(name.removeprefix("file:").replace("\\", "/")))
        except InputError as error:
            raise file.error(number, f"cannot include {error}") from None
        self.read(included, constraint)


def unread_note(name: str, spot: Spot) -> str:
    return f"Line {spot.origin.line} installs from {quoted(name)}, which is not here to be read."


def _arguments(words: Iterable[Word]) -> Iterator[tuple[str, str, Spot]]:
    """Each option's long name with its value. A plain word has no name."""
    remaining = iter(words)
    for word, spot in remaining:
        if word.startswith("--"):
            option, _, value = word[2:].partition("=")
            option = _ABBREVIATED.get(option, option)
        elif letters := re.match(r"-(?=\w)([qvy]*)([UI]?)[qv]*(\w?)(.*)", word):
            if letters[2]:
                yield _SHORT[letters[2]], "", spot
            option, value = _SHORT.get(letters[3], letters[3] or letters[1] or letters[2]), letters[4]
        else:
            option, value = "", word
        if not value and (option in _ROLES or _TAKES_VALUE.fullmatch(option)):
            value, end = next(remaining, ("", spot))
            gap = '", "' if spot.syntax is Syntax.EXEC else " "
            spot = replace(spot, written=spot.written + gap + end.written)
        yield option, value, spot


def _logical_lines(file: File) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*file.lines, ""], 1):
        line = line.rstrip()
        comment = line.lstrip().startswith("#")
        parts.append(" " + line if comment else line.removesuffix("\\"))
        if comment or not line.endswith("\\"):
            if text := _COMMENT.sub("", "".join(parts)).strip():
                yield number - len(parts) + 1, text
            parts = []


def read_requirements(file: File) -> Project:
    run = PipRun(Tool.UV if "autogenerated by uv" in file.lines[0] else Tool.PIP)
    run.read(file)
    return Project(file.path, Format.REQUIREMENTS, (Variant((run.request(),), notes=tuple(run.notes)),))
