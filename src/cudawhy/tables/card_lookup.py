"""Finds the card that a user means, and never guesses."""

import re
from functools import lru_cache

from cudawhy.tables.card_names import LONGEST_TEXT, cards_called, folded
from cudawhy.tables.cards import Card, card_named
from cudawhy.tables.chips import EITHER, card_of_chip, card_of_device, chip_capabilities
from cudawhy.tables.rows import capability, sm

_ID = "([0-9a-f]{4})"
_PCI_ID = re.compile(
    rf"\b(?:0x)?10de:(?:0x)?{_ID}\b|\bven_10de&dev_{_ID}|\b0x{_ID}10de\b|^{_ID}10de$|^0x{_ID}$"
    rf"|nvidia corporation device {_ID}\b"
)
# Model numbers end in 0, and "1081" is more likely a mistyped GeForce than an id.
_BARE_ID = re.compile(r"(?!\d{3}0|(16|[123]0)[1-9]\d)[0-3][0-9a-f]{3}")
_CAPABILITY = re.compile(r"(?:sm|compute)[_ -]?\d\d?\.?\d[af]?(?: card)?|(?:cc |compute capability )?\d\d?\.\d")
_CHIP = r"([a-z]{1,3}\d{1,3}[a-z]{0,4})"
_LSPCI = re.compile(rf"\b{_CHIP}(?: / \S+)? \[([^\]]+)\]|nvidia corporation {_CHIP}(?: \(rev|$)")
_LONE_CHIP = re.compile(rf"(?:nvidia )?{_CHIP}(?: card)?")
_CHIP_VARIANT = re.compile(r"(GLM|GL|BM|M)$")


@lru_cache(256)  # one answer asks for the same name several times
def card_exactly(text: str) -> Card | None:
    """The card with that name, PCI id, chip or capability, alone or in a line of nvidia-smi or lspci."""
    if len(text) > LONGEST_TEXT:
        return None
    typed, text = text.strip(), folded(text)
    if _CAPABILITY.fullmatch(text):
        found = capability(text)
        return Card(f"{sm(found)} card", (found,)) if found in chip_capabilities().values() else None
    if ids := {match[match.lastindex or 0] for match in _PCI_ID.finditer(text)}:
        cards = {card for device_id in ids if (card := card_of_device(device_id))}
        if cards:
            return cards.pop() if len(cards) == 1 else None
    if lines := _LSPCI.findall(text):
        return _from_lspci(*lines[0]) if len(set(lines)) == 1 else None
    if (lone := _LONE_CHIP.fullmatch(text)) and (chip := _chip_called(lone[1])):
        return card_of_chip(chip)
    if text.endswith("..."):
        return _cut_short(typed)
    return _by_name(text) or (card_of_device(text) if _BARE_ID.fullmatch(text) else None)


def _chip_called(word: str) -> str | None:
    names = (word.upper(), _CHIP_VARIANT.sub("", word.upper()))
    return next((name for name in names if name in chip_capabilities()), None)


def _from_lspci(chip_word: str, names: str, unnamed_chip: str) -> Card | None:
    """The chip decides, as forged cards carry the names of better ones."""
    chip = _chip_called(chip_word or unnamed_chip)
    if chip is None or "nvswitch" in names:
        return None
    anonymous = card_of_chip(chip)
    card = _by_name(names.partition("/")[0].strip())
    fits = card is not None and anonymous.capabilities[0] in card.capabilities
    return Card(card.name, anonymous.capabilities) if card and fits else anonymous


def _cut_short(text: str) -> Card | None:
    """nvidia-smi cuts long names. One counts if every card that it could begin has the same capability."""
    card = card_named(text)
    return card if card and card.name == text else None


def _by_name(text: str) -> Card | None:
    whole = cards_called(text)
    choices = [whole] if whole else [cards_called(part) for part in text.split(EITHER)]
    if not all(choices):
        return None
    # One name for each set of chips: "Tesla K80" and "K80" are one card.
    distinct = {card.capabilities: card.name for cards in choices for card in reversed(cards)}
    capabilities = sorted({chip for chips in distinct for chip in chips})
    return Card(EITHER.join(name for _, name in sorted(distinct.items())), tuple(capabilities))
