"""The answer for an issue or a forum post."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudawhy.model.checkup import Checkup
from cudawhy.model.compatibility import Compatibility, Table
from cudawhy.model.diagnosis import Diagnosis, Evidence
from cudawhy.model.fleet import FleetCheckup
from cudawhy.model.incident import Incident
from cudawhy.model.porting import Porting
from cudawhy.model.reference import Reference
from cudawhy.model.steps import Step
from cudawhy.model.text import code_lines, one_line
from cudawhy.render.as_text import (
    change_lines,
    headline,
    patch_lines,
    place,
    reference_title,
    shows_toolchain,
    toolchain_line,
    unexplained_headline,
    verdict,
    whereabouts,
    without_a_failure,
)
from cudawhy.render.node_table import node_table

_MARKUP = re.compile(r"([\\`*_\[\]<>&#!|~@$])")


def render(diagnosis: Diagnosis, footer: str = "") -> str:
    blocks = _reference(diagnosis) if isinstance(diagnosis, Reference) else _blocks(diagnosis)
    return "\n\n".join([*blocks, *([f"*{_escaped(footer)}*"] if footer else [])]) + "\n"


def _prose(text: str) -> str:
    """What stands between backticks stays code, in which nothing is markup."""
    parts = re.split(r"(?<!`)(`[^`<]+`)(?!`)", one_line(text))
    return "".join(part if index % 2 else _MARKUP.sub(r"\\\1", part) for index, part in enumerate(parts))


def _reference(result: Reference) -> Iterator[str]:
    yield f"# {_escaped(reference_title(result))}"
    if result.code:
        yield f"**Next:** {_prose(result.code.next)}"
    several = len(result.causes) > 1
    for layer, entries in groupby(result.causes, lambda entry: entry.layer):
        yield from [f"## The {layer}"] * several
        for entry in entries:
            yield from [f"### {entry.id}"] * several
            yield from (_prose(entry.meaning), *_steps(entry.steps), f"**To confirm it:** {_prose(entry.next)}")


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\1", one_line(text))


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _quoted(evidence: Sequence[Evidence]) -> str:
    lines = (
        f"{place(item)}  {one_line(item.text)}" + (f"\n  ^ {one_line(item.remark)}" if item.remark else "")
        for item in evidence
    )
    return fenced("\n".join(lines))


def _steps(steps: Sequence[Step]) -> Iterator[str]:
    for number, step in enumerate(steps, 1):
        yield f"{number}. {_prose(step.text)}"
        if step.command:
            yield fenced("\n".join(code_lines(step.command)))


def grid(table: Table) -> str:
    rows = [map(_escaped, table.columns), ["---"] * len(table.columns), *(map(_escaped, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _compatibility(result: Compatibility) -> Iterator[str]:
    if not result.findings:
        yield f"### {_escaped(verdict(result))}"
    if result.nearest:
        yield f"**Nearest:** {_escaped(', '.join(result.nearest))}"
    yield from _steps(result.steps)
    if result.toolchain and shows_toolchain(result):
        yield _escaped(toolchain_line(result.toolchain))
    for table in result.tables:
        yield f"**{_escaped(table.title)}**"
        yield grid(table)


def _blocks(diagnosis: Diagnosis) -> Iterator[str]:
    last_fix: Sequence[Step] = ()
    if isinstance(diagnosis, Incident) and diagnosis.summary:
        yield f"**{_escaped(diagnosis.summary)}**"
    if isinstance(diagnosis, Porting):
        yield f"**{_escaped(diagnosis.summary)}**"
        yield from [fenced("\n".join(change_lines(diagnosis.changes)))] if diagnosis.changes else []
        yield from [fenced("\n".join(patch_lines(diagnosis.patch)))] if diagnosis.patch else []
    for finding in diagnosis.findings:
        yield f"### {_escaped(headline(finding))}"
        if finding.evidence:
            yield _quoted(finding.evidence)
        if where := whereabouts(finding):
            yield f"**At:** {_escaped(where)}"
        yield from ["As above."] if finding.fix and finding.fix == last_fix else _steps(finding.fix)
        last_fix = finding.fix
        if finding.next:
            yield f"**Next:** {_prose(finding.next)}"
    if diagnosis.unexplained:
        yield f"### {_escaped(unexplained_headline(diagnosis))}"
        yield _quoted(diagnosis.unexplained)
    if isinstance(diagnosis, Compatibility):
        yield from _compatibility(diagnosis)
    elif isinstance(diagnosis, FleetCheckup):
        yield f"### {_escaped(diagnosis.summary)}"
        yield grid(node_table(diagnosis))
    elif isinstance(diagnosis, Checkup):
        yield "### Checked" if diagnosis.failed else f"### {_escaped(verdict(diagnosis))}"
        yield grid(Table("", ("Part", "Found"), tuple((layer.name, layer.text) for layer in diagnosis.stack)))
    elif isinstance(diagnosis, Porting):
        yield from _steps(diagnosis.steps)
    elif not diagnosis.failed:
        yield f"### {_escaped(without_a_failure(diagnosis))}"
    if isinstance(diagnosis, Incident) and len(diagnosis.timeline) > 1:
        yield grid(Table("", ("Time", "Event"), tuple((one.time or "", one.text) for one in diagnosis.timeline)))
    yield from (f"**Note:** {_prose(note)}" for note in diagnosis.notes)
    known = tuple((part.name, part.text) for part in diagnosis.backdrop.environment if part.text)
    if known and not isinstance(diagnosis, Checkup):
        yield grid(Table("", ("Environment", ""), known))
    elif diagnosis.failed and not isinstance(diagnosis, Checkup | Porting):
        yield "The log names no card or versions. `cudawhy check --format markdown` gives them."
