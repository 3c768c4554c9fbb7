"""Edits to what conda is asked for: another conda build, or a wheel in its place."""

import re
from collections.abc import Iterator, Mapping

from cudawhy.knowledge.builds import Build
from cudawhy.knowledge.tables import dotted
from cudawhy.model.pins import COMPANIONS, FAMILY, Pin, Request, Spot, Syntax
from cudawhy.model.steps import Step
from cudawhy.rules.pinned.conda import ALIASES, SELECTORS, build_pattern, channel_name, selector
from cudawhy.rules.repinning.edit import Add, Delete, Edit, beside, wanted_versions
from cudawhy.rules.repinning.pip import arguments, repinned

# What `conda env export` lists of torch's own dependencies, at versions that only the old build accepts.
_BROUGHT_BY_TORCH = re.compile(
    r"cuda-(cudart|cupti|libraries|nvrtc|nvtx|opencl|runtime)|lib(cublas|cufft|cufile|curand|cusolver|cusparse|npp|"
    r"nvjitlink|nvjpeg|nvfatbin|magma|cudss|cudnn)\w*|(torch)?triton|cudnn|nccl|magma"
)


def _dropped(request: Request) -> list[Pin]:
    """All that belongs to the old build."""
    own = (*FAMILY, *ALIASES, *SELECTORS)
    return [pin for pin in request.pins if pin.name in own or (pin.build and _BROUGHT_BY_TORCH.fullmatch(pin.name))]


def specifications(build: Build, names: set[str]) -> dict[str, str]:
    versions = wanted_versions(build)
    specs = {"torch": f"{build.channel}::pytorch={versions['torch']}={build_pattern(build)}"}
    specs |= {name: f"{name}={versions[name]}".rstrip("=") for name in COMPANIONS if name in names}
    return specs | ({selector(build): f"{selector(build)}={dotted(build.cuda)}"} if build.channel == "pytorch" else {})


def channels(build: Build) -> list[str]:
    return [build.channel, *(["nvidia"] if build.channel == "pytorch" and build.cuda >= (11, 1) else [])]


def conda_edits(request: Request, build: Build, anchors: Mapping[str, Spot], also: set[str]) -> Iterator[Edit]:
    """`also` names the companions that pip was installing, and that conda now has to."""
    dropped = _dropped(request)
    first = min(dropped, key=lambda pin: pin.name != "torch") if dropped else None
    spot = first.spot if first else anchors["dependencies"]
    specs = specifications(build, also | {pin.name for pin in dropped})
    in_shell = spot.syntax is Syntax.WORD
    specs["torch"] = f"'{specs['torch']}'" if in_shell else specs["torch"]
    kept = {pin.name: pin for pin in reversed(dropped) if pin.name in specs}
    added = [text for name, text in specs.items() if name not in kept]
    missing = [name for name in channels(build) if name not in {channel_name(index.url) for index in request.indexes}]
    if in_shell:
        added += [f"-c {name}" for name in missing]
    elif missing and (head := anchors.get("channels")) and head.syntax is Syntax.ITEM:
        yield beside(head, *missing)
    elif missing and not request.indexes and (top := anchors.get("top")):
        yield Add(top.origin.source, (top.origin.line or 1) - 1, (f"channels: [{', '.join(missing)}, defaults]",))
    elif missing:
        yield Step(f"Add {' and '.join(missing)} to the channels.")
    if first is None:
        yield beside(spot, *added)
    for pin in dropped:
        extra = added if pin is first else []
        if kept.get(pin.name) is pin:
            yield from repinned(pin, "any", specs[pin.name], extra)
        elif extra:
            yield from repinned(pin, "any", extra[0], extra[1:])
        else:
            yield Delete(pin.spot)


def to_wheel_edits(request: Request, build: Build, anchors: Mapping[str, Spot], has_pip_torch: bool) -> Iterator[Edit]:
    """Moves torch from conda's list to the `pip:` section."""
    dropped = _dropped(request)
    yield from (Delete(pin.spot) for pin in dropped)
    if has_pip_torch:
        return
    lines = arguments(build, {pin.name for pin in dropped})
    last, first = anchors.get("pip"), anchors.get("dependencies")
    if last and last.syntax is Syntax.ITEM:
        yield beside(last, *lines, below=True)
    elif first and first.syntax is Syntax.ITEM and not last:
        section = beside(first, *["pip"] * all(pin.name != "pip" for pin in request.pins), "pip:")
        yield section._replace(lines=(*section.lines, *(f"{' ' * (first.indent + 4)}- {line}" for line in lines)))
    else:
        yield from (Step("Add this to the `pip:` list among the dependencies.", line) for line in lines)
