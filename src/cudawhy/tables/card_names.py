"""Reduces the ways to write a card's name to one form, and finds the cards that it can stand for."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from cudawhy.tables.cards import Card, generation_of
from cudawhy.tables.chips import devices_of
from cudawhy.tables.rows import rows, version

LONGEST_TEXT = 300  # a line of lspci -vnn fits

_TRADEMARK = re.compile(r"[™®]|\((tm|r)\)", re.IGNORECASE)
_AROUND_THE_NAME = re.compile(r"^gpu \d+: |\(uuid: [^)]*\)|\bmig[ -]\d[\w.+-]*|\(nvgpu\)|^\d ?x ")
_LAPTOP = re.compile(r"\b(mobile|notebook)\b")
_MAX_Q = re.compile(r"\b(with )?max q( design)?\b")
# Makers and their ranges. "Ultra" and "X" alone could be part of a model's name.
_BOARD = re.compile(
    r"\b(asus|colorful|dell|evga|gainward|galax|gigabyte|hp|inno3d|kfa2|leadtek|lenovo|msi|palit|pny|zotac"
    r"|aero|amp|aorus( master| elite)?|astral|blower|dual|eagle|gamerock|phoenix|proart|rog|strix|trinity|trio|tuf"
    r"|turbo|twin edge|windforce|xlr8|(gaming|suprim|ventus)( [23]?x| z)?|(ftw3?|xc3?)( ultra)?"
    r"|founders?( s)?|fe|oc|sc|lhr|lite hash rate|graphics card|video card|tensor core|rev [a1-9])\b"
)
# Memory and form never change the chip behind a name: where chips share one, the table keeps them all.
_PACKAGING = re.compile(
    r"\b(\d{1,3} ?g(i?b)?|\d{3,6} ?mi?b|g?ddr\dx?|hbm\d?e?|vram|pci ?e|sxm\d?|nvl\d*|dgx|hgx|superchip|oem"
    r"|workstation|server|dev(eloper)? ?kit|module|industrial|x\d$)\b|(?<=orin nano )super\b|(?<=tx2)( nx|i)\b"
)
_FILLER = frozenset({"nvidia", "corporation", "gpu", "generation", "edition", "lovelace"})
_WORD = re.compile(r"[^\W_]+")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) | (?!\d)")
_BRANDS = re.compile(r"(geforce|tesla|quadro|grid|jetson)?(rtx|gtx|gts|gt)?(.*)")
_GENERATION = re.compile(r"\b(fermi|kepler|maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell)\b")
_VIRTUAL = re.compile(r"(-\d+)+[abcq]$", re.IGNORECASE)


class Spelling(NamedTuple):
    family: str  # "geforce"
    series: str  # "rtx"
    model: str  # "2080super"


def folded(text: str) -> str:
    """In lower case and ordinary characters, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", _TRADEMARK.sub(" ", text)).lower().split())


def _words_of(text: str) -> str:
    """The words of folded text, without what a tool or a shop puts around a name."""
    words = " ".join(_WORD.findall(_AROUND_THE_NAME.sub(" ", text)))
    words = re.sub(r"(rtx ?)?(\d+) pro\b", r"rtx pro \2", words)
    words = re.sub(r"(?<=\d{4})s\b", " super", words)
    return _LAPTOP.sub("laptop", _BOARD.sub(" ", words))


def bare_spelling(text: str) -> Spelling:
    return _spelling_of(_PACKAGING.sub(" ", _words_of(text)))


def without_profile(text: str) -> str:
    """The card that a vGPU profile such as "A10-2B" is a share of."""
    return _VIRTUAL.sub("", text)


def _spelling_of(words: str) -> Spelling:
    kept = " ".join(word for word in _WORD.findall(_MAX_Q.sub("maxq", words)) if word not in _FILLER)
    brands = _BRANDS.match(_SPACE_NOT_BETWEEN_DIGITS.sub("", kept))
    return Spelling(*brands.groups("")) if brands else Spelling("", "", "")


@cache
def names_by_first_number() -> dict[str, list[tuple[str, str]]]:
    names: dict[str, list[tuple[str, str]]] = {}
    for row in rows("cards"):
        names.setdefault(first_number(row["name"]), []).append((row["name"], row["capabilities"]))
    return names


def first_number(text: str) -> str:
    number = re.search(r"[0-9]+", text)
    return number[0] if number else ""


@cache
def cards_numbered(number: str) -> list[tuple[Spelling, Card]]:
    """The cards with that first number in their name. Spelling out only these keeps a look-up quick."""
    return [
        (_spelling_of(name.lower().replace("max-q", "max q")), Card(name, tuple(map(version, capabilities.split()))))
        for name, capabilities in names_by_first_number().get(number, ())
    ]


def cards_called(text: str) -> list[Card]:
    """Every card that folded text names, taking it as literally as the table allows."""
    words = _words_of(text)
    if cards := _with_or_without_packaging(words):
        return cards
    if generation := _GENERATION.search(words):
        cards = _with_or_without_packaging(words.replace(generation[0], " "))
        return [narrowed for card in cards if (narrowed := _of_generation(card, generation[0])).capabilities]
    return _spelled(_spelling_of(_words_of(without_profile(text))))


def _of_generation(card: Card, name: str) -> Card:
    chips = (chip for chip in card.capabilities if (found := generation_of(chip)) and found.name.lower() == name)
    return Card(card.name, tuple(chips))


def _with_or_without_packaging(words: str) -> list[Card]:
    bare = _PACKAGING.sub(" ", words)
    if cards := _spelled(_spelling_of(words)) or _spelled(_spelling_of(bare)):
        return cards
    desktop = _MAX_Q.sub(" ", bare).replace("laptop", " ")
    return _in_a_laptop(_spelling_of(desktop)) if desktop != bare else []


def _in_a_laptop(typed: Spelling) -> list[Card]:
    """A laptop's card may be another chip than its namesake: a GTX 960 is 5.2, and a GTX 960M is 5.0."""
    for suffix in ("laptop", "m", ""):
        cards = _spelled(typed._replace(model=typed.model + suffix))
        if in_laptops := [card for card in cards if any(device.laptop for device in devices_of(card))]:
            return in_laptops
    return []


def _spelled(typed: Spelling) -> list[Card]:
    near = cards_numbered(first_number(typed.model))
    if exact := [card for spelling, card in near if spelling == typed]:
        return exact
    return [card for spelling, card in near if _is_short_for(typed, spelling)]


def _is_short_for(typed: Spelling, full: Spelling) -> bool:
    if typed.model.isdigit() and typed[:2] == ("", "rtx") and full.model in (f"{typed.model}ada", f"pro{typed.model}"):
        return True  # an "RTX 6000" may be of three generations
    if typed.series == "rtx" and typed.model == "titan":
        return full.model == "titanrtx"
    if typed.model != full.model:
        return False
    if not typed.family and not typed.series:
        # Only GeForce cards go by a bare number. There are two Nanos, and many Titans.
        return typed.model not in ("nano", "titan") and (full.family == "geforce" or not typed.model.isdigit())
    return _brands_fit(typed, full)


def _brands_fit(typed: Spelling, full: Spelling) -> bool:
    """People keep brands that NVIDIA has dropped: "Tesla A100", "Quadro RTX A4000", "GTX Titan Xp", "GT 940MX"."""
    family_fits = typed.family in ("", full.family) or (not full.family and typed.family in ("tesla", "quadro", "grid"))
    if full.model.startswith("titan") and not full.family:
        is_another_card = typed[1:] == ("gtx", "titanx")
        return typed.family in ("", "geforce") and typed.series in ("", "gtx") and not is_another_card
    unbranded_laptop = full.family == "geforce" and not full.series and "m" in full.model and typed.series != "rtx"
    return family_fits and (typed.series in ("", full.series) or unbranded_laptop)
