"""The chips inside cards, and their PCI ids."""

import re
from functools import cache
from typing import NamedTuple

from cudawhy.tables.cards import Card
from cudawhy.tables.rows import Version, rows, version

EITHER = " / "  # joins the names of the cards that a short form fits
_PCI_ID = re.compile(r"\[10de:(\w{4})\]$")


class Chip(NamedTuple):
    name: str
    capability: Version
    pci_ids: tuple[str, ...]


class Device(NamedTuple):
    id: str
    chip: str
    laptop: bool
    listed: Version  # the first Linux driver known to list the id


@cache
def chip_capabilities() -> dict[str, Version]:
    return {row["name"]: version(row["capability"]) for row in rows("chips")}


@cache
def _device_rows() -> dict[str, dict[str, str]]:
    return {row["id"]: row for row in rows("pci_devices")}


def _device(row: dict[str, str]) -> Device:
    return Device(row["id"], row["chip"], bool(row["laptop"]), version(row["listed"]))


@cache
def _ids_by_name() -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for device_id, row in _device_rows().items():
        for name in (*row["names"].split("|"), card_of_chip(row["chip"]).name):
            ids.setdefault(name, []).append(device_id)
    return ids


def card_of_chip(chip: str) -> Card:
    return Card(f"{chip} card", (chip_capabilities()[chip],))


def card_of_device(device_id: str) -> Card | None:
    """Where several chips share the card's name, the id stays in the name to say which is meant."""
    row = _device_rows().get(device_id)
    if row is None:
        return None
    chip = card_of_chip(row["chip"])
    name = row["names"].partition("|")[0] or chip.name  # the usual name comes first; samples have none
    namesakes = (other for part in name.split(EITHER) for other in _ids_by_name()[part])
    shared = any(_device_rows()[other]["chip"] != row["chip"] for other in namesakes)
    return Card(f"{name} [10de:{device_id}]" if shared else name, chip.capabilities)


def devices_of(card: Card) -> list[Device]:
    if exact := _PCI_ID.search(card.name):
        ids = [exact[1]]
    else:
        ids = sorted({found for name in card.name.split(EITHER) for found in _ids_by_name().get(name, ())})
    devices = (_device(row) for device_id in ids if (row := _device_rows().get(device_id)))
    return [device for device in devices if chip_capabilities()[device.chip] in card.capabilities]


def chips_of(card: Card) -> list[Chip]:
    """Oldest first. A card with no known PCI id, such as a Jetson, gets every chip of its capability, without ids."""
    devices = devices_of(card)
    chips = []
    for capability in card.capabilities:
        possible = [
            Chip(name, capability, tuple(f"10de:{device.id}" for device in devices if device.chip == name))
            for name, its_capability in chip_capabilities().items()
            if its_capability == capability
        ]
        chips += [chip for chip in possible if chip.pci_ids] or possible
    return chips
