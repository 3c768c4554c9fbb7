"""A cause, the lines that prove it, and its fix."""

from collections.abc import Callable, Sequence

from markupsafe import Markup

from cudawhy.model.diagnosis import Confidence, Diagnosis, Evidence, Finding
from cudawhy.render.layout import place, whereabouts
from cudawhy.render.page.markup import folded, items, joined, prose, section, steps, tag

# The id of a line in the page's log, if it is there.
Anchor = Callable[[str, int | None], str | None]
_PROMISES = {
    Confidence.CERTAIN: "the evidence admits nothing else",
    Confidence.LIKELY: "the best reading of the evidence",
    Confidence.POSSIBLE: "one of several causes",
}


def badge(finding: Finding) -> Markup:
    promise = f"{finding.confidence}: {_PROMISES[finding.confidence]}"
    return tag("p", tag("code", str(finding.cause)), " ", tag("span", promise), kind="badge")


def linked(text: str, anchor: str | None) -> str:
    return tag("a", text, href=f"#{anchor}") if anchor else text


def evidence_list(evidence: Sequence[Evidence], anchor: Anchor) -> Markup:
    rows = []
    for one in evidence:
        repeats = f", and {one.repeats:,} more like it" if one.repeats else ""
        where = tag("p", linked(place(one), anchor(one.source, one.line)), repeats, kind="place")
        remark = tag("p", prose(one.remark), kind="remark") if one.remark else ""
        kind = "consequence" if one.is_consequence else "proof"
        rows.append(tag("div", where, tag("samp", one.text), remark, kind=kind))
    return items(rows, kind="evidence")


def body_of(finding: Finding, anchor: Anchor, level: int) -> Markup:
    where = whereabouts(finding)
    parts = {
        "Evidence": joined([where and tag("p", f"At {where}"), evidence_list(finding.evidence, anchor)]),
        "What to do": steps(finding.fix),
        "Next": finding.next and tag("p", prose(finding.next)),
    }
    return joined(tag(f"h{level}", title) + body for title, body in parts.items() if body)


def others(diagnosis: Diagnosis, findings: Sequence[Finding], anchor: Anchor) -> Markup:
    """The findings that do not head the page, and what no rule explains."""
    blocks = []
    for finding in findings:
        body = badge(finding) + body_of(finding, anchor, 3)
        suspect = finding.confidence is Confidence.POSSIBLE and finding is not diagnosis.findings[0]
        blocks.append(folded(f"Or: {finding.summary}", body) if suspect else section(finding.summary, body))
    return joined(blocks) + section("What no rule explains", evidence_list(diagnosis.unexplained, anchor))
