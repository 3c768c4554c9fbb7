"""The chain from the card up to the extensions, with the broken link marked."""

from collections.abc import Sequence

from markupsafe import Markup

from cudawhy.model.report_context import Part
from cudawhy.render.page.markup import pairs, tag

_CHAIN = ("card", "driver", "runtime", "torch", "extensions")


def stack(environment: Sequence[Part]) -> Markup:
    known = {part.name: part for part in environment}
    shown = [known.get(name, Part(name, "")) for name in _CHAIN]
    shown += [part for part in environment if part.at_fault and part.name not in _CHAIN]
    at_fault = [part.name for part in shown if part.at_fault]
    boxes = []
    for part in shown:
        others = " and ".join(name if name == "torch" else f"the {name}" for name in at_fault if name != part.name)
        mark = tag("span", f"\u2715 does not fit {others}" if others else "\u2715 at fault", kind="verdict")
        kind = "broken" if part.at_fault else "known" if part.text else "unknown"
        name = tag("span", part.name, kind="name")
        boxes.append(tag("li", name, part.text or "not known", mark * part.at_fault, kind=kind))
    rest = ((part.name, part.text) for part in environment if part not in shown)
    return tag("ol", *boxes, kind="stack") + pairs(rest)
