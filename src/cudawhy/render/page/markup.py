"""Small pieces of HTML. MarkupSafe escapes every string that one of these did not make."""

import re
from collections.abc import Iterable

from markupsafe import Markup

from cudawhy.model.compatibility import Table
from cudawhy.model.steps import Step
from cudawhy.model.text import code_lines, without_controls

NOTHING = Markup()


def joined(parts: Iterable[str]) -> Markup:
    """Control codes are dropped, and the lone surrogates of a file's name replaced."""
    return NOTHING.join(
        part if isinstance(part, Markup) else without_controls(part).encode("utf-8", "replace").decode()
        for part in parts
    )


def tag(name: str, *content: str, kind: str = "", **attributes: object) -> Markup:
    """`kind` is the class. An underscore in an attribute's name stands for a hyphen."""
    named = {"class": kind, **attributes} if kind else attributes
    listed = "".join(f' {key.replace("_", "-")}="{joined([str(value)])}"' for key, value in named.items())
    return Markup(f"<{name}{listed}>{joined(content)}</{name}>")


def prose(text: str) -> Markup:
    return joined(tag("code", part) if index % 2 else part for index, part in enumerate(re.split("`([^`]+)`", text)))


def copyable(text: str, what: str) -> Markup:
    """The script shows the button, which would do nothing without it."""
    button = tag("button", "Copy", type="button", aria_label=f"Copy {what}", hidden="")
    return tag("div", tag("pre", text), button, kind="copyable")


def section(title: str, body: str) -> Markup:
    return tag("section", tag("h2", title), body) + "\n" if body else NOTHING


def folded(title: str, body: str) -> Markup:
    return tag("details", tag("summary", title), body) + "\n" if body else NOTHING


def items(texts: Iterable[str], name: str = "ul", kind: str = "plain") -> Markup:
    inner = joined(tag("li", text) for text in texts)
    return inner and tag(name, inner, kind=kind)


def steps(some: Iterable[Step]) -> Markup:
    commands = ((step.text, "\n".join(code_lines(step.command or ""))) for step in some)
    return items((prose(text) + (command and copyable(command, "the command")) for text, command in commands), "ol")


def pairs(named: Iterable[tuple[str, str]]) -> Markup:
    inner = joined(tag("dt", name) + tag("dd", text) for name, text in named)
    return inner and tag("dl", inner)


def table(grid: Table) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in grid.columns)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in grid.rows))
    return tag("div", tag("table", head, body), kind="wide", tabindex=0)
