"""Makes one answer of many nodes' own: equal findings fold into one, which carries the scheduler's command."""

from collections.abc import Sequence
from dataclasses import replace

from cudawhy.engine.actions import with_action
from cudawhy.engine.registry import Trait, has_trait, layer_of
from cudawhy.engine.setup import Setup
from cudawhy.model.diagnosis import Cause, Confidence, Diagnosis, Finding
from cudawhy.model.fleet import FleetCheckup, Health, NodeResult
from cudawhy.model.hostlist import folded
from cudawhy.model.steps import IsolateNode, Rerun, Step
from cudawhy.repair.node_isolation import Scheduler, isolating_steps
from cudawhy.repair.wording import worded
from cudawhy.rules.distributed.nodes.checked_node import CheckedNode
from cudawhy.rules.distributed.nodes.peer_differences import NodeGroup, differences, named

_MAX_NOTES = 20
_MAX_UNEXPLAINED = 20


def merged(visits: Sequence[CheckedNode], notes: Sequence[str] = ()) -> FleetCheckup:
    serving = [visit for visit in visits if not visit.cordoned]
    compared = list(differences(visits))
    groups = sorted([*_equal_findings(serving), *(one for one in compared if isinstance(one, NodeGroup))], key=_rank)
    nodes = _results(visits, groups)
    findings = tuple(_placed(group, len(serving)) for group in groups)
    unexplained = [
        replace(line, source=f"{visit.name}: {line.source}") for visit in serving for line in visit.checkup.unexplained
    ]
    fit = bool(serving) and all(node.state is Health.HEALTHY for node in nodes if not node.cordoned)
    said = [*notes, *(one for one in compared if isinstance(one, str)), *_cordoned(visits), *_equal_notes(serving)]
    result = FleetCheckup(
        findings,
        tuple(unexplained[:_MAX_UNEXPLAINED]),
        tuple(dict.fromkeys(said)),
        works=False if findings or unexplained else fit or None,
        summary=_summary(nodes, serving),
        nodes=nodes,
    )
    return worded(result, Setup(()))


def apart(visits: Sequence[CheckedNode]) -> dict[str, Diagnosis]:
    """For a reader of a failed job, who knows which hosts it ran on."""
    found = {visit.name: list(visit.checkup.findings) for visit in visits}
    for odd in (one for one in differences(visits) if isinstance(one, NodeGroup)):
        for visit in odd.visits:
            found[visit.name].append(replace(odd.finding, host=visit.name))
    return {visit.name: replace(visit.checkup, findings=tuple(found[visit.name])) for visit in visits}


def _equal_findings(visits: Sequence[CheckedNode]) -> list[NodeGroup]:
    groups: dict[object, tuple[list[CheckedNode], Finding]] = {}
    for visit in visits:
        for finding in visit.checkup.findings:
            key = (finding.cause, finding.confidence, finding.summary, finding.gpu, finding.fix)
            groups.setdefault(key, ([], finding))[0].append(visit)
    return [NodeGroup(*group) for group in groups.values()]


def _rank(group: NodeGroup) -> tuple[bool, int]:
    """The machine first, as in `check`."""
    finding = group.finding
    of_the_machine = layer_of(finding.cause) == "node" or finding.cause is Cause.NODE_LOST
    return not of_the_machine, 2 * list(Confidence).index(finding.confidence) + (finding.gpu is None)


def _placed(group: NodeGroup, total: int) -> Finding:
    visits, finding = group.visits, with_action(group.finding)
    summary = f"on {named(visits)}, {finding.summary}"
    isolating = _isolating(group, total)
    own = [step for step in finding.fix if not (isolating and isinstance(step, IsolateNode))]
    own = own if finding.cause is Cause.NODE_LOST else list(map(_there, own))
    return replace(finding, summary=summary, host=folded(visit.name for visit in visits), fix=(*isolating, *own))


def _there(step: Step) -> Step:
    """The reader sits at a login node, whose own GPUs must not be reset."""
    local = step.command and step.text.endswith(".") and not isinstance(step, Rerun)
    return replace(step, text=f"{step.text} On the node:") if local else step


def _isolating(group: NodeGroup, total: int) -> list[Step]:
    visits, finding = group
    # What every node has is a matter of the job or the image, unless one GPU is named.
    everywhere = len(visits) == total and not finding.gpu and (total > 1 or layer_of(finding.cause) == "install")
    if everywhere or has_trait(finding.cause, Trait.GPU_IS_HEALTHY):
        return []
    scheduler, nodes = visits[0].scheduler, [visit.machine.node for visit in visits if visit.machine.node]
    if scheduler is Scheduler.RAY and all(node.silence == "down" for node in nodes):
        return []  # Ray starts nothing on a dead node
    ids = {node.name: node.id for node in nodes}
    return isolating_steps(scheduler, [visit.machine.name for visit in visits], finding.cause.value, ids)


def _results(visits: Sequence[CheckedNode], groups: Sequence[NodeGroup]) -> tuple[NodeResult, ...]:
    causes = {visit.name: [one.cause for one in visit.checkup.findings] for visit in visits}
    for group in groups:
        for visit in group.visits:
            causes[visit.name].append(group.finding.cause)
    return tuple(_result(visit, causes[visit.name]) for visit in visits)


def _result(visit: CheckedNode, causes: Sequence[Cause]) -> NodeResult:
    machine = visit.machine
    if set(causes) - {Cause.NODE_LOST} or visit.checkup.unexplained:
        state = Health.FAULTY
    else:
        state = Health.HEALTHY if visit.checkup.works and visit.usable else Health.UNCHECKED
    return NodeResult(
        visit.name,
        state,
        tuple(dict.fromkeys(causes)),
        len(visit.usable) if machine.cuda else None,
        machine.node.advertised if machine.node else None,
        visit.card or None,
        visit.driver or None,
        visit.torch or None,
        visit.nccl or None,
        visit.cordoned,
    )


def _cordoned(visits: Sequence[CheckedNode]) -> list[str]:
    return [
        f"On {named(group.visits)}, cordoned and so out of any job's way: {group.finding.summary}."
        for group in _equal_findings([visit for visit in visits if visit.cordoned])[:_MAX_NOTES]
    ]


def _equal_notes(visits: Sequence[CheckedNode]) -> list[str]:
    groups: dict[str, list[CheckedNode]] = {}
    for visit in visits:
        undecided = [f"Undecided: {visit.checkup.summary}."] if visit.checkup.works is None else []
        for note in (*undecided, *visit.checkup.notes):
            groups.setdefault(note, []).append(visit)
    widest = sorted(groups.items(), key=lambda group: -len(group[1]))
    notes = [note if len(some) == len(visits) else f"{named(some)}: {note}" for note, some in widest[:_MAX_NOTES]]
    if len(widest) > _MAX_NOTES:
        notes.append(f"{len(widest) - _MAX_NOTES:,} more notes. `cudawhy explain` on one node's snapshot has its own.")
    return notes


def _summary(nodes: Sequence[NodeResult], serving: Sequence[CheckedNode]) -> str:
    states = [node.state for node in nodes if not node.cordoned]
    counts = {
        "faulty": states.count(Health.FAULTY),
        "not checked": states.count(Health.UNCHECKED),
        "cordoned": len(nodes) - len(states),
    }
    fit, total = states.count(Health.HEALTHY), len(nodes)
    summary = f"{fit:,} of {total:,} {'node is' if total == 1 else 'nodes are'} fit to start"
    summary += "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    logs = (visit.machine.kernel_log for visit in serving if visit.answered)
    return summary + (
        ", though Xids could not be read" if fit == total and not all(x and x.source for x in logs) else ""
    )
