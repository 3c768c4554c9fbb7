"""Nodes that differ from the rest. A difference that cannot break the job is a note, which still names the node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudawhy.engine.context import Context
from cudawhy.engine.machine_view import gpus, seen
from cudawhy.model.diagnosis import Cause, Confidence, Finding
from cudawhy.model.fleet import abridged
from cudawhy.model.machine import TORCH_VERSION
from cudawhy.rules.common_steps import KERNEL_LOG, SAME_EVERYWHERE
from cudawhy.rules.distributed.nodes.checked_node import CheckedNode
from cudawhy.tables.rows import version

_MAX_GROUPS = 4
_TRY_IT = "Run one all_reduce across an odd node and another. NCCL 2.23 and later refuse a peer of another version."


class NodeGroup(NamedTuple):
    visits: Sequence[CheckedNode]
    finding: Finding


def _groups(visits: Sequence[CheckedNode], value: Callable[[CheckedNode], str]) -> list[tuple[str, list[CheckedNode]]]:
    """The usual value comes first. Among equally many, that is the newest."""
    groups: dict[str, list[CheckedNode]] = {}
    for visit in visits:
        if found := value(visit):
            groups.setdefault(found, []).append(visit)
    return sorted(groups.items(), key=lambda group: (len(group[1]), version(group[0]), group[0]), reverse=True)


def named(visits: Sequence[CheckedNode]) -> str:
    return abridged(visit.name for visit in visits)


def _have(visits: Sequence[CheckedNode]) -> str:
    return f"{named(visits)} {'has' if len(visits) == 1 else 'have'}"


def _others(visits: Sequence[CheckedNode]) -> str:
    return _have(visits) if len(visits) == 1 else f"{len(visits):,} other nodes have"


def differences(visits: Sequence[CheckedNode]) -> Iterator[NodeGroup | str]:
    """Only nodes that one job could span are compared."""
    hosts = {visit.machine.name: visit for visit in visits if visit.answered and not visit.machine.request.gpus}
    peers = [visit for visit in hosts.values() if not visit.cordoned]
    yield from _without_torch(peers)
    yield from _torch_and_nccl(peers)
    yield from _fewer_gpus(peers)
    drivers = _groups(peers, lambda visit: visit.driver)
    for number, odd in drivers[1 : 1 + _MAX_GROUPS]:
        yield f"{_have(odd)} driver {number}, and {_others(drivers[0][1])} {drivers[0][0]}. That alone breaks no job."
    if rest := [visit for _, odd in drivers[1 + _MAX_GROUPS :] for visit in odd]:
        yield f"{_have(rest)} yet other drivers."


def _without_torch(peers: Sequence[CheckedNode]) -> Iterator[NodeGroup]:
    having = [visit for visit in peers if visit.machine.module("torch")]
    asked = [visit for visit in peers if not any(TORCH_VERSION in thing for thing in visit.machine.unchecked)]
    lacking = [visit for visit in asked if visit.machine.node and not visit.machine.module("torch")]
    if having and lacking:
        summary = f"torch is not installed, and {_others(having)} it"
        evidence = (seen(lacking[0].machine.python.executable, "has no torch"),)
        next_step = "Run `python -c 'import torch'` there, in the job's environment. Its disk may not be mounted."
        finding = Finding(Cause.LIBRARY_MISSING, Confidence.LIKELY, summary, evidence=evidence, fix=(SAME_EVERYWHERE,))
        yield NodeGroup(lacking, replace(finding, next=next_step))


def _torch_and_nccl(peers: Sequence[CheckedNode]) -> Iterator[NodeGroup | str]:
    torches, nccls = _groups(peers, lambda visit: visit.torch), _groups(peers, lambda visit: visit.nccl)
    usual_nccl = nccls[0][0] if nccls else ""
    blamed: set[str] = set()
    for release, odd in torches[1:]:
        usual, others = torches[0]
        if version(release)[:2] == version(usual)[:2] and all(visit.nccl in ("", usual_nccl) for visit in odd):
            yield f"{_have(odd)} torch {release}, and {_others(others)} {usual}. Builds of one release work together."
        elif version(release)[:2] != version(usual)[:2]:
            blamed.update(visit.name for visit in odd)
            yield NodeGroup(odd, _differs("torch", release, usual, odd, others))
    for release, group in nccls[1:]:
        if odd := [visit for visit in group if visit.name not in blamed]:
            yield NodeGroup(odd, _differs("NCCL", release, usual_nccl, odd, nccls[0][1]))


def _differs(what: str, release: str, usual: str, odd: Sequence[CheckedNode], others: Sequence[CheckedNode]) -> Finding:
    evidence = tuple(
        seen(named(group), f"torch {group[0].torch}" + (f", NCCL {group[0].nccl}" if group[0].nccl else ""))
        for group in (odd, others)
    )
    summary = f"{what} is {release}, and {_others(others)} {usual}"
    return Finding(
        Cause.LIBRARY_CONFLICT, Confidence.LIKELY, summary, evidence=evidence, fix=(SAME_EVERYWHERE,), next=_TRY_IT
    )


def _fewer_gpus(peers: Sequence[CheckedNode]) -> Iterator[NodeGroup | str]:
    """A node that restarted with a dead GPU agrees with itself and with its scheduler. Only its peers tell."""
    for card, same in _groups(peers, lambda visit: visit.card):
        (usual, others), *rest = _groups(same, lambda visit: str(visit.fitted))
        for number, group in rest:
            count = int(number)
            odd = [one for one in group if not one.checkup.findings and not one.machine.request.expect_gpus]
            if not odd or count > int(usual):
                continue
            if count.bit_count() == 1 or int(usual).bit_count() > 1:  # machines are sold with 1, 2, 4 or 8
                yield f"{_have(odd)} {gpus(count)}, and {_others(others)} {usual}. --expect-gpus would insist on it."
                continue
            summary = f"the node has {gpus(count)}, and {_others(others)} {usual} of the same card"
            evidence = [seen(named(odd), f"{count} x {card}"), seen(named(others), f"{usual} x {card}")]
            yield NodeGroup(
                odd,
                Context(()).finding(Cause.GPU_NOT_DETECTED, Confidence.LIKELY, summary, (), evidence, None, KERNEL_LOG),
            )
