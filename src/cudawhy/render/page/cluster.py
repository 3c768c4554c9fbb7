"""A cluster as a grid of nodes and their GPUs, and what happened in it from the first fault on."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from cudawhy.model.clock import stamp_in
from cudawhy.model.fleet import FleetCheckup, Health
from cudawhy.model.incident import Incident, Member
from cudawhy.render.page.findings import Anchor, linked
from cudawhy.render.page.markup import NOTHING, items, tag

# The class of a cell, from the worst.
_STATES = ("bad", "missing", "unknown", "victim", "good")
_OF_RANKS = {"bad": "at fault", "victim": "failed because of it", "unknown": "not known to have failed"}
_OF_NODES = {"bad": "on a faulty node", "missing": "missing", "unknown": "not checked", "good": "healthy"}
_ROLES = {"culprit": "bad", "victim": "victim", "unknown": "unknown"}
_HEALTH = {Health.FAULTY: "bad", Health.UNCHECKED: "unknown", Health.HEALTHY: "good"}
_MOST_NAMED = 48  # nodes; past that only the faulty ones show their names
_RANKS_IN_A_TILE, _MOST_CELLS = 8, 256


class _Node(NamedTuple):
    name: str
    about: str
    cells: list[tuple[str, str]]  # the state, and the rank if there is one

    @property
    def is_bad(self) -> bool:
        return any(state == "bad" for state, _ in self.cells)


def grid_of(result: Incident | FleetCheckup) -> Markup:
    of_ranks = isinstance(result, Incident)
    nodes = list(_of_ranks(result.members) if isinstance(result, Incident) else _of_nodes(result))
    if not nodes:
        return NOTHING
    nodes.sort(key=lambda node: (min(_STATES.index(state) for state, _ in node.cells) > 0, _in_order(node.name)))
    counts = Counter(state for node in nodes for state, _ in node.cells)
    legend = (
        tag("i", kind=state) + f" {counts[state]:,} {text}"
        for state, text in (_OF_RANKS if of_ranks else _OF_NODES).items()
        if counts[state]
    )
    named = len(nodes) if len(nodes) <= _MOST_NAMED else min(sum(node.is_bad for node in nodes), _MOST_NAMED)
    tiles = [_tile(node, index < named) for index, node in enumerate(nodes)]
    search = tag("label", f"Find a node{' or rank' * of_ranks} ", Markup('<input type="search">'))
    found = tag("output", "Arrow keys move between nodes.", aria_live="polite")
    tiles.insert(named, tag("div", kind="break"))
    return (
        tag("p", f"Each square is a {'rank' if of_ranks else 'GPU'}, and each group a node. Faulty nodes come first.")
        + items(legend, kind="legend")
        + tag("p", search, " ", found, kind="finder", hidden="")
        + tag("div", *tiles, kind="nodes", role="list", aria_label="Nodes")
    )


def _in_order(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if index % 2 else (0, part) for index, part in enumerate(re.split(r"(\d+)", name))]


def _of_ranks(members: Sequence[Member]) -> Iterator[_Node]:
    hosts: dict[str, list[Member]] = {}
    for member in members:
        first = member.rank - member.rank % _RANKS_IN_A_TILE
        hosts.setdefault(member.host or f"host unknown, from rank {first}", []).append(member)
    for host, group in hosts.items():
        culprits = [f"rank {one.rank}{f' on GPU {one.gpu}' * bool(one.gpu)}" for one in group if one.role == "culprit"]
        ranks = f"ranks {group[0].rank} to {group[-1].rank}" if len(group) > 1 else f"rank {group[0].rank}"
        about = ranks + (f"; at fault: {', '.join(culprits[:_RANKS_IN_A_TILE])}" if culprits else "")
        yield _Node(host, about, [(_ROLES[one.role], str(one.rank)) for one in group])


def _of_nodes(result: FleetCheckup) -> Iterator[_Node]:
    for node in result.nodes:
        offered = min(node.advertised or 0, _MOST_CELLS)
        seen = min(node.gpus, _MOST_CELLS) if node.gpus is not None else offered
        facts = (node.state, *node.causes, node.card, node.driver and f"driver {node.driver}")
        cells = [(_HEALTH[node.state], "")] * (seen or 1) + [("missing", "")] * (offered - (seen or 1))
        yield _Node(node.name, ", ".join(map(str, filter(None, facts))), cells)


def _tile(node: _Node, named: bool) -> Markup:
    label, ranks = f"{node.name}: {node.about}", " ".join(rank for _, rank in node.cells if rank)
    cells = tag("span", *(tag("i", rank * named, kind=state) for state, rank in node.cells), kind="cells")
    name, kind = tag("span", node.name, kind="name") * named, "node" + " named" * named + " faulty" * node.is_bad
    return tag("div", name, cells, kind=kind, role="listitem", title=label, data_name=node.name, data_ranks=ranks)


def timeline_of(incident: Incident, anchor: Anchor) -> Markup:
    stamps = [stamp_in(one.time) if one.time else None for one in incident.timeline]
    first = next(filter(None, stamps), None)
    rows = []
    for one, stamp in zip(incident.timeline, stamps, strict=True):
        later = _duration(stamp.since(first)) if stamp and first and stamp is not first else ""
        where = linked(f"{one.source}:{one.line}" if one.line else one.source, anchor(one.source, one.line))
        share = tag("meter", value=len(one.ranks), max=len(incident.members), aria_label="Share of the ranks")
        when = tag("span", one.time or "no time given", tag("small", later), kind="when")
        rows.append(when + tag("span", one.text, share * bool(one.ranks and incident.members), tag("small", where)))
    return items(rows, "ol", "timeline")


def _duration(seconds: int) -> str:
    if seconds < 0:
        return "earlier, by its host's clock"
    minutes, seconds = divmod(seconds, 60)
    return "+" + (
        f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min " * bool(minutes) + f"{seconds} s"
    )
