"""Turns the snapshots of many nodes into one answer."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cudawhy.collect.machine.snapshot import read_snapshot
from cudawhy.commands.check.facts import checkup_of
from cudawhy.commands.options import card_settings, stated_settings
from cudawhy.commands.preflight.answer import apart, merged
from cudawhy.model.checkup import Checkup
from cudawhy.model.diagnosis import Diagnosis
from cudawhy.model.errors import InputError
from cudawhy.model.facts import Setting
from cudawhy.model.fleet import FleetCheckup
from cudawhy.model.machine import Machine, Package
from cudawhy.rules.distributed.nodes.checked_node import CheckedNode


def machines_in(snapshots: Sequence[tuple[str, str]]) -> list[Machine]:
    """Each snapshot is its file's name and its text."""
    machines, installs = [], dict[tuple[Package, ...], tuple[Package, ...]]()
    for name, text in snapshots:
        machine = read_snapshot(text, name)
        # Most of a snapshot's memory is its packages, which a cluster's nodes have in common.
        machines.append(replace(machine, packages=installs.setdefault(machine.packages, machine.packages)))
        try:
            card_settings(machine.request.gpus), stated_settings(driver=machine.request.driver)
        except InputError as error:
            raise InputError(f"cannot read the snapshot {name}: in its request, {error}") from None
    return machines


def checkup_of_many(
    machines: Sequence[Machine], flags: Sequence[Setting] = (), notes: Sequence[str] = ()
) -> FleetCheckup:
    return merged(checked_nodes((machine, checkup_of(machine, flags)) for machine in current(machines)), notes)


def checkups_of(snapshots: Sequence[tuple[str, str]], flags: Sequence[Setting] = ()) -> dict[str, Diagnosis]:
    """What each node's latest snapshot holds against it, alone or beside its peers, under its scheduler's name."""
    latest = {machine.name: machine for machine in sorted(machines_in(snapshots), key=lambda machine: machine.taken)}
    return apart([CheckedNode(name, machine, checkup_of(machine, flags)) for name, machine in latest.items()])


def current(machines: Sequence[Machine]) -> list[Machine]:
    """A later preflight replaces an earlier one. Two snapshots from `check` may be of two environments."""
    ordered = sorted(machines, key=lambda machine: (_in_natural_order(machine.name), machine.taken))
    latest = {machine.name: machine for machine in ordered if machine.node}
    return [machine for machine in ordered if not machine.node or latest[machine.name] is machine]


def checked_nodes(judged: Iterable[tuple[Machine, Checkup]]) -> list[CheckedNode]:
    visits, seen = [], Counter[str]()
    for machine, checkup in judged:
        name = machine.name or "unnamed"
        seen[name] += 1
        visits.append(CheckedNode(name + (f"#{seen[name]}" if seen[name] > 1 else ""), machine, checkup))
    return visits


def _in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
