"""Small pieces of HTML. All text enters a page through these."""

import re
from collections.abc import Iterable
from html import escape

from cudawhy.model.compatibility import Table
from cudawhy.model.steps import Step
from cudawhy.model.text import code_lines, one_line


def plain(text: object) -> str:
    return escape(one_line(str(text)))


def verbatim(text: str) -> str:
    """For text that has no control codes, and whose spaces count."""
    return escape(text.encode("utf-8", "replace").decode())


def prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", plain(text))


def copyable(text: str, what: str) -> str:
    """The script shows the button, which would do nothing without it."""
    button = f'<button type="button" aria-label="Copy {what}" hidden>Copy</button>'
    return f'<div class="copyable"><pre>{verbatim(text)}</pre>{button}</div>'


def section(title: str, *body: str) -> str:
    return f"<section><h2>{plain(title)}</h2>{''.join(body)}</section>\n" if any(body) else ""


def folded(title: str, body: str) -> str:
    return f"<details><summary>{plain(title)}</summary>{body}</details>\n" if body else ""


def items(texts: Iterable[str], tag: str = "ul", kind: str = "plain") -> str:
    inner = "".join(f"<li>{text}</li>" for text in texts)
    return f'<{tag} class="{kind}">{inner}</{tag}>' if inner else ""


def steps(some: Iterable[Step]) -> str:
    commands = ((step.text, "\n".join(code_lines(step.command)) if step.command else "") for step in some)
    return items((prose(text) + (command and copyable(command, "the command")) for text, command in commands), "ol")


def pairs(named: Iterable[tuple[str, str]]) -> str:
    inner = "".join(f"<dt>{plain(name)}</dt><dd>{plain(text)}</dd>" for name, text in named)
    return f"<dl>{inner}</dl>" if inner else ""


def table(grid: Table) -> str:
    head = "".join(f'<th scope="col">{plain(cell)}</th>' for cell in grid.columns)
    rows = "".join(f"<tr>{''.join(f'<td>{plain(cell)}</td>' for cell in row)}</tr>" for row in grid.rows)
    return f'<div class="wide" tabindex="0"><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>'
