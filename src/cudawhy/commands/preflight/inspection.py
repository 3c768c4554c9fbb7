"""Looks at every node of a cluster."""

import importlib
from collections.abc import Callable

from cudawhy.collect.schedulers.options import Options
from cudawhy.collect.schedulers.protocol import Gathered
from cudawhy.collect.schedulers.saving import check_folder, save_all
from cudawhy.commands.preflight.snapshots import checkup_of_many
from cudawhy.model.errors import InputError
from cudawhy.model.fleet import FleetCheckup


def inspect_nodes(order: Options, save: str | None, progress: Callable[[str], None]) -> FleetCheckup:
    if save is not None:
        check_folder(save)
    gathered: Gathered = importlib.import_module(f"cudawhy.collect.schedulers.on_{order.engine}").gather(
        order, progress
    )
    notes = gathered.notes + (save_all(gathered.machines, save) if save is not None else [])
    result = checkup_of_many(gathered.machines, notes=notes)
    # A wrong image or --python is the user's to mend, and says nothing of any node.
    nodes = [machine.node for machine in gathered.machines if machine.node]
    if all(node.silence == "unstarted" for node in nodes) and not result.findings:
        raise InputError(" ".join([f"the probe started on no node. On {nodes[0].name}: {nodes[0].said}", *notes]))
    return result
