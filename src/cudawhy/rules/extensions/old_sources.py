"""Extensions that a rebuild cannot help, since their source is for an old torch."""

import re
from collections.abc import Iterator, Sequence

from cudawhy.engine.machine_view import MachineView
from cudawhy.engine.registry import Stage, rule
from cudawhy.model.diagnosis import Cause, Evidence, Finding
from cudawhy.model.machine import Binary, Lack, OldSource
from cudawhy.model.results import Found, Note, Result
from cudawhy.model.steps import Step
from cudawhy.rules.extensions.legacy import legacy_steps, without_porting
from cudawhy.tables.legacy import oldest_interface
from cudawhy.tables.paths import folder_of

_TH_SYMBOL = re.compile(r"(?:_Z\d+)?TH(?:C[A-Z]|Cuda|(?:Float|Double|Long|Int|Byte)[A-Z])")


def _too_old(sources: Sequence[OldSource], view: MachineView) -> list[OldSource]:
    interfaces = ((source, oldest_interface(source.text)) for source in sources)
    return [source for source, one in interfaces if one and view.setup.torch[:2] > one.last_torch]


def _steps(traces: Sequence[str], paths: Sequence[str], folder: str, view: MachineView) -> list[Step]:
    where = view.setup.shell.word(folder) if folder else "FOLDER_OF_ITS_SOURCE"
    return legacy_steps(oldest_interface(" ".join(traces)), paths, view.setup, where)


def as_legacy(finding: Finding, binary: Binary, lack: Lack, view: MachineView) -> Finding:
    """The finding on a binary that will not load, unchanged unless its source is shown to be old."""
    folder = folder_of(binary.build_file) if binary.build_file else ""
    below = [one for one in view.machine.old_sources if folder and one.path.startswith((f"{folder}/", f"{folder}\\"))]
    sources = _too_old(below, view)
    if not sources and not (lack.kind == "symbol" and _TH_SYMBOL.match(lack.name)):
        return finding
    fix = _steps([lack.name, *(one.text for one in sources)], [binary.path], folder, view)
    evidence = [*finding.evidence, *(Evidence(one.path, one.line, one.text) for one in sources[:1])]
    summary = f"{finding.summary}. It uses interfaces that this torch lacks, so a plain rebuild will fail"
    return view.finding(Cause.LEGACY_EXTENSION_API, finding.confidence, summary, evidence, fix, finding.next)


@rule(Stage.OLD_SOURCES)
def unported_sources(view: MachineView, findings: Found) -> Iterator[Result]:
    sources = _too_old(view.machine.old_sources, view)
    if not sources or any(finding.cause is Cause.LEGACY_EXTENSION_API for finding in findings):
        return
    first = sources[0]
    others = without_porting(oldest_interface(" ".join(one.text for one in sources)), [first.path], view.setup)
    yield Note(
        f"{first.path}:{first.line} has `{first.text}`, so it will not build with torch {view.setup.torch_name}. "
        f"`cudawhy port` on the project's folder rewrites it. {' '.join(step.text for step in others)}"
    )
