"""The drivers and machines that a card needs."""

import re
from functools import cache
from typing import NamedTuple

from cudawhy.tables.cards import Card, generation_of
from cudawhy.tables.chips import chip_capabilities, chips_of, devices_of
from cudawhy.tables.rows import Version, rows, version

_BESIDE_AN_ARM_CPU = re.compile(r"\b(GH200|GB200|GB300|VR200|Vera Rubin)")
_SPARK = (12, 1)
_HAS_A_SYSTEM_OF_ITS_OWN = ("DRIVE", "IGX")
_rows = cache(rows)


class FirstDriver(NamedTuple):
    floor: Version  # a driver below this branch cannot run the card
    listed: Version  # the first driver known to list the card; the lists lag, so an earlier one may run it too


@cache
def _jetpacks() -> dict[Version, str]:
    return {version(row["capability"]): row["releases"] for row in rows("jetpacks")}


def first_driver(card: Card, chip: Version, system: str) -> FirstDriver:
    """Windows drivers number from their branch up, so the floor holds there too. Only Linux has lists."""
    names = {known.name for known in chips_of(card) if known.capability == chip}
    floors = [version(row["first_driver"]) for row in _rows("chips") if row["name"] in names]
    listings = [
        device.listed
        for device in devices_of(card)
        if system == "linux" and device.listed and chip_capabilities()[device.chip] == chip
    ]
    return FirstDriver(min(floors, default=()), min(listings, default=()))


def last_driver(card: Card, chip: Version, system: str) -> int | None:
    """The highest major number. None while drivers support the card, and for a Jetson, whose driver is JetPack's."""
    generation = generation_of(chip)
    if generation is None or chip in _jetpacks():
        return None
    for row in _rows("last_drivers"):
        if (row["generation"], row["system"]) == (generation.name, system) and re.match(row["names"], card.name):
            return int(row["last_driver"])
    return generation.last_driver


def arm_only(card: Card) -> bool:
    built_in = all(chip in _jetpacks() or chip == _SPARK for chip in card.capabilities)
    return built_in or bool(_BESIDE_AN_ARM_CPU.search(card.name))


def jetpack_of(card: Card) -> str:
    return "" if card.name.startswith(_HAS_A_SYSTEM_OF_ITS_OWN) else _jetpacks().get(card.capabilities[0], "")
