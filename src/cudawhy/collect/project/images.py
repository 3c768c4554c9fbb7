"""What the name of a base image says is inside."""

import re

from cudawhy.collect.project.files import quoted
from cudawhy.model.facts import Setting, Topic
from cudawhy.model.pins import Pin, Request, Spot, Tool, Variant
from cudawhy.tables.rows import version

_TORCH_TAG = re.compile(r"(\d{1,3}\.\d{1,3}(?:\.\d{1,3})?)[-_]cuda(\d{1,2})(?:\.(\d))?\b")
_PYTHON = re.compile(r"(?:^|/)python:(\d\.\d\d?)\b|[:-]python-?(3\.\d\d?)\b")
_HOLDS_TORCH = re.compile(r"torch|vllm|sglang|nvcr\.io/nvidia/nemo")


def base_image(image: str, spot: Spot) -> Variant:
    name, _, tag = quoted(image).partition("@")[0].rpartition(":")
    name, tag = (name, tag) if name and "/" not in tag else (quoted(image).partition("@")[0], "latest")
    requests, settings, notes = [], [], []
    python = _PYTHON.search(f"{name}:{tag}")
    cuda: tuple[int, ...] = ()
    if re.search(r"(^|/)pytorch/pytorch$", name) and (torch := _TORCH_TAG.match(tag)):
        cuda = (int(torch[2]), int(torch[3] or 0))
        pin = Pin(spot, "torch", f"=={torch[1]}", build=f"cu{cuda[0]}{cuda[1]}", channel=f"{name}:{tag}")
        requests.append(Request(Tool.IMAGE, (pin,)))
    elif re.search(r"(^|/)nvidia/cuda(gl)?$", name):
        cuda = version(tag)[:2]
        settings += [Setting(spot.origin, Topic.CUDA, "{}.{}".format(*cuda, 0))] if cuda else []
    elif _HOLDS_TORCH.search(f"{name}:{tag}"):
        requests.append(Request(Tool.IMAGE, (Pin(spot, "torch", url=f"{name}:{tag}"),)))
    elif "$" in image:
        notes.append(f"The base image on line {spot.origin.line} depends on an argument that has no default.")
    if cuda and "devel" in tag:
        settings.append(Setting(spot.origin, Topic.TOOLKIT, "{}.{}".format(*cuda, 0)))
    fixed = Pin(spot, "python", f"=={python[1] or python[2]}.*", channel=f"{name}:{tag}") if python else None
    return Variant(tuple(requests), "", fixed, tuple(settings), tuple(notes))
