"""The pieces that every finding from inside a program shares."""

from collections.abc import Iterable, Sequence

from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Evidence, Finding
from cudawhy.model.observations import Incident, Module, Number, Operand
from cudawhy.model.steps import Step

SEEN = "seen"  # the source of evidence that is no line of any file


def shown(value: Number) -> str:
    return f"{value:.9g}" if isinstance(value, float) else "NaN" if value == "nan" else str(value)


def sizes(shape: Sequence[int]) -> str:
    return str(list(shape))


def spelled(operand: Operand) -> str:
    return f"{operand.name} {sizes(operand.shape)} {operand.dtype} on {operand.device}"


def layer(module: Module) -> str:
    call = f"{module.kind}({module.inputs}, {module.outputs})"
    return call if module.name == module.kind else f"{module.name} = {call}"


def finding_at(
    incident: Incident,
    cause: Cause,
    summary: str,
    remark: str,
    seen: Iterable[str],
    fix: Iterable[Step],
    confidence: Confidence = Confidence.CERTAIN,
) -> Finding:
    sites = [site for site in (incident.site, incident.library_site) if site]
    evidence = [Evidence(site.file, site.line, site.code) for site in sites[:-1]]
    evidence += [Evidence(site.file, site.line, site.code, remark or None) for site in sites[-1:]]
    evidence += [Evidence(SEEN, None, text) for text in ([] if sites else [remark]) + list(seen) if text]
    rank = incident.process.rank
    return Finding(
        cause,
        confidence,
        summary,
        sites[0].location if sites else None,
        host=None if rank is None else incident.process.host,
        rank=rank,
        ranks=None if rank is None else (rank,),
        evidence=tuple(evidence),
        fix=tuple(fix),
    )
