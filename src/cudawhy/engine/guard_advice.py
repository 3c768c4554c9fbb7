"""Points from a log, which never has the bad value's whole story, to the guard."""

from dataclasses import replace

from cudawhy.engine.context import Context
from cudawhy.engine.registry import CAUSES
from cudawhy.model.diagnosis import Diagnosis, Finding


def in_words(diagnosis: Diagnosis, how: str) -> Diagnosis:
    """For a host that has its own way to switch the guard on."""
    findings = (replace(one, next=how + one.guard_gain) if one.guard_gain else one for one in diagnosis.findings)
    return replace(diagnosis, findings=tuple(findings))


def with_the_guard(finding: Finding, context: Context) -> Finding:
    shows = CAUSES[finding.cause].guard_shows
    if not shows or context.having("index-check"):  # which may be of a plain number, and names it
        return finding
    eager = bool(context.having("compiled-index-assertion"))
    if context.setup.shell.kind == "notebook" or any(" cell " in one.source for one in finding.evidence):
        how = f"After a restart, `with cudawhy.guard({'eager=True' * eager}):` around that code"
    else:
        program = context.script if finding.rank is None else "-- YOUR_LAUNCH_COMMAND"
        how = f"`cudawhy run {'--eager ' * eager}{program}`"
    otherwise = f"value. Or {finding.next[0].lower()}{finding.next[1:]}" if finding.next else f"{shows}."
    gain = f" stops at the line, and shows the {otherwise}"
    return replace(finding, next=how + gain, guard_gain=gain)
