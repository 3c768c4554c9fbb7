"""The answer for a terminal: the cause, the lines that prove it, and the steps."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cudawhy.model.checkup import Checkup
from cudawhy.model.compatibility import Compatibility, Table, Toolchain
from cudawhy.model.diagnosis import Confidence, Diagnosis, Evidence, Finding
from cudawhy.model.incident import Happening, Incident
from cudawhy.model.steps import Step
from cudawhy.model.text import code_lines, one_line
from cudawhy.model.wording import some
from cudawhy.render.words import words_in

if TYPE_CHECKING:
    from cudawhy.model.porting import Change, Porting
    from cudawhy.model.reference import Reference

_INDENT = " " * 6
_MOST_LINES = 8
_NARROW = 80


def render(diagnosis: Diagnosis, width: int = 100, colour: bool = False) -> str:
    page = Page(width, colour)
    blocks = []
    if type(diagnosis) is not Diagnosis:  # imported late, to keep them out of explain's start
        from cudawhy.model.porting import Porting
        from cudawhy.model.reference import Reference

        if isinstance(diagnosis, Porting):
            return _joined(page.porting(diagnosis))
        if isinstance(diagnosis, Reference):
            return _joined(page.reference(diagnosis))
    suspects = [finding for finding in diagnosis.findings[1:] if finding.confidence is Confidence.POSSIBLE]
    blocks += [list(page.finding(finding)) for finding in diagnosis.findings if finding not in suspects]
    if suspects:
        blocks.append([line for finding in suspects for line in page.labelled("or", headline(finding))])
        blocks[-1] += page.labelled("", "`cudawhy causes ID` prints the fix for each.")
    if diagnosis.unexplained:
        blocks.append([page.bold(unexplained_headline(diagnosis)), *page.evidence(diagnosis.unexplained)])
    if isinstance(diagnosis, Compatibility):
        blocks += filter(None, page.compatibility(diagnosis))
    if isinstance(diagnosis, Checkup):
        from cudawhy.model.fleet import FleetCheckup
        from cudawhy.render.node_table import node_table

        blocks.append(
            page.table(node_table(diagnosis)) if isinstance(diagnosis, FleetCheckup) else page.checkup(diagnosis)
        )
    if not blocks:
        blocks.append([page.bold(without_a_failure(diagnosis))])
    if isinstance(diagnosis, Incident):
        blocks[0][1:1] = page.wrapped(diagnosis.summary, "", "")
        blocks += [list(page.timeline(diagnosis.timeline))] if len(diagnosis.timeline) > 1 else []
    if diagnosis.findings and "sm_" in diagnosis.findings[0].summary:  # the one word that no newcomer can guess
        blocks.append(page.words("sm_0"))
    if diagnosis.notes:
        blocks.append([line for note in diagnosis.notes for line in page.labelled("note", note)])
    return _joined(blocks)


def _joined(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def unexplained_headline(diagnosis: Diagnosis) -> str:
    what = "failure" if isinstance(diagnosis, Incident) else "GPU error"  # a rank may die without a word
    return one_line(f"unexplained: {diagnosis.ending or f'a {what} that no rule explains'}")


def without_a_failure(diagnosis: Diagnosis) -> str:
    if diagnosis.unread:
        rest = f"in the rest {diagnosis.ending}" if diagnosis.ending else "the rest shows no GPU failure"
        return one_line(f"undecided: not all of {some(diagnosis.unread)} was read, and {rest}")
    return one_line(
        f"no GPU failure: {diagnosis.ending}" if diagnosis.ending else "nothing found: this shows no GPU failure"
    )


def reference_title(result: Reference) -> str:
    if result.code:
        return f"{result.code.name}: {result.code.meaning}"
    return f"{result.causes[0].id} ({result.causes[0].layer})" if len(result.causes) == 1 else "Causes"


def headline(finding: Finding) -> str:
    return one_line(f"{finding.cause} ({finding.confidence}): {finding.summary}")


def verdict(result: Compatibility | Checkup) -> str:
    return one_line(
        f"{'works' if result.works else 'undecided' if result.undecided else 'no verdict'}: {result.summary}"
    )


def toolchain_line(toolchain: Toolchain) -> str:
    targets = f', TORCH_CUDA_ARCH_LIST="{toolchain.arch_list}"' if toolchain.arch_list else ""
    return (
        f"To compile extensions: CUDA {toolchain.cuda}, {toolchain.compiler}, CUDA_HOME={toolchain.cuda_home}{targets}"
    )


def shows_toolchain(result: Compatibility) -> bool:
    """Not beside a fix for something else, nor where a step already sets it up."""
    return bool(result.works) and not any("CUDA_HOME" in (step.command or "") for step in result.steps)


def place(evidence: Evidence) -> str:
    return one_line(evidence.source if evidence.line is None else f"{evidence.source}:{evidence.line}")


def whereabouts(finding: Finding) -> str:
    parts = [f"{finding.location.file}:{finding.location.line}"] if finding.location else []
    parts += [f"host {finding.host}"] if finding.host else []
    parts += [f"GPU {finding.gpu}"] if finding.gpu else []
    if finding.rank is not None:
        others = len(finding.ranks or ()) - 1
        parts.append(f"rank {finding.rank}" + (f" and {others} more" if others > 0 else ""))
    return one_line(", ".join(parts))


def change_lines(changes: Sequence[Change]) -> Iterator[str]:
    """Under each file, one line for each kind of change."""
    by_file: dict[str, dict[str, list[str]]] = {}
    for change in changes:
        by_file.setdefault(change.file, {}).setdefault(change.text, []).extend([str(change.line)] * bool(change.line))
    for file, kinds in by_file.items():
        if not any(kinds.values()):
            yield one_line(f"{file}: {', '.join(kinds)}")
            continue
        yield one_line(file)
        for text, lines in kinds.items():
            yield f"  {some(lines, _MOST_LINES)}: {one_line(text)}"


def patch_lines(patch: str) -> list[str]:
    """For reading. Only `--diff` in text gives the exact bytes."""
    return code_lines(patch.expandtabs(4).rstrip("\n"))


class Page:
    def __init__(self, width: int, colour: bool) -> None:
        self._width, self._colour = max(width, 40), colour
        self._last_fix: Sequence[Step] = ()

    def bold(self, text: str) -> str:
        return f"\x1b[1m{text}\x1b[0m" if self._colour else text

    def wrapped(self, text: str, first: str, rest: str) -> list[str]:
        return textwrap.wrap(
            one_line(text),
            self._width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )

    def labelled(self, label: str, text: str) -> list[str]:
        return self.wrapped(text, label.ljust(len(_INDENT)), _INDENT)

    def finding(self, finding: Finding) -> Iterator[str]:
        narrow = self._width < _NARROW
        yield from map(self.bold, self.wrapped(headline(finding), "", "  ") if narrow else [headline(finding)])
        yield from self.evidence(finding.evidence)
        yield ""
        if where := whereabouts(finding):
            yield from self.labelled("at", where)
        if finding.fix and finding.fix == self._last_fix:
            yield from self.labelled("fix", "As above.")
        else:
            yield from self.steps(finding.fix)
        self._last_fix = finding.fix
        if finding.next:
            yield from self.labelled("next", finding.next)

    def compatibility(self, result: Compatibility) -> Iterator[list[str]]:
        yield [] if result.findings else [self.bold(verdict(result))]
        yield self.labelled("near", ", ".join(result.nearest))
        yield list(self.steps(result.steps, "do"))
        if result.toolchain and shows_toolchain(result):
            yield self.labelled("nvcc", toolchain_line(result.toolchain))
        yield from map(self.table, result.tables)

    def porting(self, result: Porting) -> Iterator[list[str]]:
        yield [self.bold(one_line(result.summary)), *(f"  {line}" for line in change_lines(result.changes))]
        yield patch_lines(result.patch) if result.patch and result.changes else []
        for finding in result.by_hand:
            yield list(self.finding(replace(finding, location=None)))
        yield list(self.steps(result.to_do, "do"))
        yield [line for note in result.notes for line in self.labelled("note", note)]

    def reference(self, result: Reference) -> Iterator[list[str]]:
        if result.code:
            yield [self.bold(reference_title(result)), *self.labelled("next", result.code.next)]
        elif len(result.causes) > 1:
            yield [line for one in result.causes for line in self._beside(str(one.id), one.meaning, 30)]
        else:
            (entry,) = result.causes
            yield [self.bold(reference_title(result)), *self.wrapped(entry.meaning, "  ", "  ")]
            yield [*self.steps(entry.steps), *self.labelled("check", entry.next)]
            yield self.words(" ".join([entry.meaning, entry.next, *(step.text for step in entry.steps)]))

    def _beside(self, name: str, text: str, room: int) -> list[str]:
        if self._width < 2 * room + 10:
            return [name, *self.wrapped(text, "    ", "    ")]
        return self.wrapped(text, name.ljust(room), " " * room)

    def words(self, text: str) -> list[str]:
        return [
            line for word, meaning in words_in(text).items() for line in self.labelled("word", f"{word}: {meaning}")
        ]

    def checkup(self, result: Checkup) -> list[str]:
        width = max((len(layer.name) for layer in result.stack), default=0) + 2
        leads = [(f"  {layer.name.ljust(width)}", layer.text) for layer in result.stack]
        lines = [line for lead, text in leads for line in self.wrapped(text, lead, " " * len(lead))]
        return [self.bold("checked" if result.failed else verdict(result)), *lines]

    def timeline(self, happenings: Sequence[Happening]) -> Iterator[str]:
        yield self.bold("timeline")
        width = max(len(one.time or "") for one in happenings)
        for one in happenings:
            lead = f"  {(one.time or '').ljust(width)}  " if width else "  "
            yield from self.wrapped(one.text, lead, " " * len(lead))

    def table(self, table: Table) -> list[str]:
        rows = [[one_line(cell) for cell in row] for row in (table.columns, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines: Iterable[str] = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        if self._width < min(sum(widths) + 2 * len(widths), _NARROW):  # a row for each cell, since a grid would wrap
            cells = ((at, f"{rows[0][at]}: {cell}") for row in rows[1:] for at, cell in enumerate(row) if cell)
            lines = (line[2:] for at, cell in cells for line in self.wrapped(cell, "    " if at else "  ", _INDENT))
        return [self.bold(one_line(table.title)), *(f"  {line}" for line in lines)]

    def steps(self, steps: Sequence[Step], label: str = "fix") -> Iterator[str]:
        for number, step in enumerate(steps, 1):
            lead = (label if number == 1 else "").ljust(len(_INDENT)) + (f"{number}. " if len(steps) > 1 else "")
            yield from self.wrapped(step.text, lead, " " * len(lead))
            if step.command:  # never wrapped, so that it can be pasted
                yield from (line and " " * (len(lead) + 2) + self.bold(line) for line in code_lines(step.command))

    def evidence(self, evidence: Sequence[Evidence]) -> Iterator[str]:
        for item in evidence:
            yield f"  {place(item)}  {one_line(item.text)}" + (f"  (and {item.repeats:,} more)" if item.repeats else "")
            if item.remark:
                yield from self.wrapped(item.remark, "    ^ ", _INDENT)
