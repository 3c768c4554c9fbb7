"""The interfaces that old extensions use: how long each lasted, and what torchvision offers in their place."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudawhy.tables.rows import Version

PORT_IT = "Port the project's folder, and build it again. Without --write it only lists the changes."


class Interface(NamedTuple):
    name: str
    pattern: str  # its trace in a message or a symbol, in lower case
    last_torch: Version  # the last release that has it, to its minor


# Source: `torch-legacy`.
INTERFACES = (
    Interface("torch.utils.ffi", r"utils\.ffi|\.c:\d+.{0,40}thc?/th", (0, 4)),
    Interface("AT_CHECK", r"at_check", (1, 4)),
    Interface("old-style autograd functions", r"legacy autograd function", (1, 4)),
    Interface("THCState_getCurrentStream", r"thcstate_getcurrentstream", (1, 4)),
    Interface(
        "TH and THC",
        r"\bthc?/|(\b|\d)th(c[a-z]|argcheck|error|assert|float|double|long|int|byte)|lazyinitcuda",
        (1, 10),
    ),
    Interface(".type() in dispatch macros", r"deprecatedtypeproperties", (2, 5)),
)

# Source: `torchvision-ops`. The pattern is matched in a path with only its letters and slashes left.
_OPERATORS = {
    "nms": r"(?<!soft)nms(?!rotated)",
    "ps_roi_align": r"psroialign",
    "ps_roi_pool": r"(?<!deform)(?<!dcnv)psroipool",
    "roi_align": r"(?<!ps)roialign(?!rotated)",
    "roi_pool": r"(?<!ps)(?<!pr)(?<!deform)roipool",
    "deform_conv2d": r"deform(able)?conv|dcnv",
    "sigmoid_focal_loss": r"sigmoidfocalloss",
}


def oldest_interface(text: str) -> Interface | None:
    return next((interface for interface in INTERFACES if re.search(interface.pattern, text.lower())), None)


def torchvision_advice(paths: Iterable[str]) -> str | None:
    """By the names of an extension's files."""
    letters = "/".join(re.sub(r"[^a-z/]", "", path.lower()) for path in paths)
    names = ", ".join(name for name, pattern in _OPERATORS.items() if re.search(pattern, letters))
    if not names:
        return None
    return (
        f"torchvision.ops has {names}, with nothing to compile. Compare results before you switch: old code often "
        "adds 1 to a box's width and samples at other points, and its trained weights expect that."
    )
