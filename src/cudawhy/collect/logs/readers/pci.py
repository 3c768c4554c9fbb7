"""PCI addresses, in the one form that the kernel's Xid lines use."""

import re

from cudawhy.collect.logs.passage import Passage

_ADDRESS = re.compile(r"([0-9a-fA-F]{4}):([0-9a-fA-F]{2}):([0-9a-fA-F]{2})(?![0-9a-fA-F:])")
_SECTION = re.compile(r"(?:GPU |<gpu id=\")[0-9a-fA-F]{4,8}:[0-9a-fA-F:]{5}")
_SECTION_REACH = 20_000


def address_in(text: str) -> str | None:
    found = _ADDRESS.search(text)
    return found[0].lower() if found else None


def address_near(passage: Passage, offset: int) -> str | None:
    """The address on the same line, or else the one that heads this GPU's section of `nvidia-smi -q`."""
    line, start = passage.line_at(offset)
    if address := address_in(line.text[max(offset - start - 100, 0) : offset - start + 100]):
        return address
    sections = _SECTION.findall(passage.text, max(offset - _SECTION_REACH, 0), offset)
    return address_in(sections[-1]) if sections else None
