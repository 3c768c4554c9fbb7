"""The log, with the proving lines marked and their consequences dimmed."""

from collections.abc import Iterator

from markupsafe import Markup

from cudawhy.model.diagnosis import Diagnosis, Evidence
from cudawhy.model.report_context import Excerpt
from cudawhy.model.text import counted
from cudawhy.render.page.markup import joined, tag


class Log:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._excerpts = diagnosis.report_context.excerpts
        self._anchors = {
            (excerpt.source, number): f"log{index}-{number}"
            for index, excerpt in enumerate(self._excerpts)
            for number, _ in excerpt.lines
        }
        self._marks: dict[tuple[str, int | None], Evidence] = {
            (one.source, one.line): one for one in reversed(diagnosis.all_evidence)
        }

    def anchor(self, source: str, line: int | None) -> str | None:
        return self._anchors.get((source, line or 0))

    def html(self) -> Markup:
        return joined(
            tag("h3", one.source) + tag("div", *self._rows(one), kind="log", role="group", aria_label=one.source)
            for one in self._excerpts
            if one.lines
        )

    def _rows(self, excerpt: Excerpt) -> Iterator[str]:
        last = 0
        for number, text in excerpt.lines:
            yield _gap(number - last - 1)
            last, mark = number, self._marks.get((excerpt.source, number))
            kind = "" if mark is None else "consequence" if mark.is_consequence else "proof"
            label = kind and tag("span", "evidence" if kind == "proof" else "a consequence", kind="tag")
            shown = tag("span", str(number), kind="number") + tag(
                "samp", tag("mark", text) if kind == "proof" else text
            )
            yield tag("div", shown, label, kind=f"line {kind}", id=self._anchors[excerpt.source, number], tabindex=-1)
        yield _gap(excerpt.length - last)


def _gap(lines: int) -> str:
    return tag("div", f"{counted(lines, 'line')} not shown", kind="gap") if lines > 0 else ""
