"""Keeps a snapshot for each node in a folder."""

import os
import re
import zlib
from collections.abc import Sequence

from cudawhy.collect.machine.snapshot import check_destination, save_snapshot
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Machine

_LONGEST_NAME = 200


def check_folder(folder: str) -> None:
    """Before the nodes are asked, so that their time is not lost. Nothing is made yet."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not folder or "\0" in folder or not os.path.isdir(nearest):
        raise InputError(f"--save takes a folder; got '{folder}'")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {folder}: permission denied")


def _file_name(node: str) -> str:
    """A node's name is not trusted to be a file's."""
    plain = re.sub(r"^[.-]|[^\w.-]", "_", node, flags=re.ASCII)[:_LONGEST_NAME]
    return (
        f"{plain}.json" if node and plain == node else f"{plain}-{zlib.crc32(node.encode(errors='replace')):08x}.json"
    )


def save_all(machines: Sequence[Machine], folder: str) -> list[str]:
    """Gives notes. Only earlier snapshots are overwritten."""
    try:
        os.makedirs(folder, exist_ok=True)
        earlier = {name for name in os.listdir(folder) if name.endswith(".json")}
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    files = {_file_name(machine.name): machine for machine in machines}
    for name in files:
        check_destination(os.path.join(folder, name))
    for name, machine in files.items():
        save_snapshot(machine, os.path.join(folder, name))
    others = len(earlier - files.keys())
    return [f"{folder} has {others:,} more .json file(s) from before, which `explain` will read too."] if others else []
