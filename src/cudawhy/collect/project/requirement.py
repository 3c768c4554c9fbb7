"""Reads one requirement, as pip takes it: PEP 508, a URL or a path."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudawhy.collect.project.files import quoted
from cudawhy.model.pins import Pin, Spot

_LONGEST = 4000
LONGEST_MARKER = 100_000
_LOCATION = re.compile(r"[\w+]+://|file:|[.~$]|[^@;=<>]*[/\\]|[^@;\s]*\.(whl|zip|tar\.gz|tgz)\b")
_NAME_IN_LOCATION = re.compile(r"[#&]egg=([\w.]+(?:-[a-z]\w*)*)|([\w.]+)-[\d*][^/\\]*\.whl|/(pytorch)/pytorch\b(?!-)")


def requirement(text: str, spot: Spot) -> Pin:
    """Raises ValueError with the cause. The pin's spot leaves out the marker, which an edit keeps."""
    if len(text) > _LONGEST:
        raise ValueError("this line is too long to be a requirement")
    if spot.written == quoted(text):
        spot = replace(spot, written=spot.written.partition(";")[0].strip())
    if _LOCATION.match(text):
        location, _, marker = text.partition(";")
        found = _NAME_IN_LOCATION.search(unquote(location))
        name = "" if not found else "torch" if found[3] else found[1] or found[2]
        return Pin(spot, canonicalize_name(name), marker=checked_marker(marker), url=quoted(location))
    if "$" in text:
        name = re.split(r"[^\w.-]", text)[0]
        return Pin(spot, canonicalize_name(name), url=quoted(text))
    try:
        parsed = Requirement(text)
    except InvalidRequirement as error:
        hint = "a version follows ==, not =" if re.match(r"[\w.-]+ *=[^=]", text) else str(error).splitlines()[0]
        raise ValueError(f"`{text[:80]}` is not a requirement: {hint}") from None
    except RecursionError:
        raise ValueError("this marker is nested too deeply") from None
    name = canonicalize_name(parsed.name)
    return Pin(spot, name, str(parsed.specifier), str(parsed.marker or ""), quoted(parsed.url or ""))


@lru_cache(256)
def checked_marker(marker: str) -> str:
    if len(marker) > LONGEST_MARKER:
        raise ValueError("this marker is too long")
    try:
        return str(Marker(marker)) if marker.strip() else ""
    except (InvalidMarker, RecursionError):
        raise ValueError(f"`{marker[:80].strip()}` is not a marker") from None


def checked_specifier(specifier: str) -> str:
    if len(specifier) > _LONGEST:
        raise ValueError("this range of versions is too long")
    try:
        return str(SpecifierSet(specifier))
    except InvalidSpecifier:
        raise ValueError(f"`{specifier[:80]}` is not a version or a range of versions") from None


def both(*markers: str) -> str:
    return " and ".join(f"({marker})" for marker in dict.fromkeys(markers) if marker)


def either(markers: Collection[str]) -> str:
    return " or ".join(dict.fromkeys(markers)) if all(markers) else ""
