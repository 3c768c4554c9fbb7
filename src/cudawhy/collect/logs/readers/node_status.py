"""A Kubernetes node that offers fewer GPUs than it has, in kubectl's description, JSON or YAML."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.facts import Signal

TRIGGERS = ("allocatable:", 'allocatable"')
_HEADING = r'(?:Capacity|Allocatable|\bcapacity|\ballocatable)"?:'
_RESOURCES = rf"(?:(?!{_HEADING}).){{0,2000}}"
_PAIR = rf"(?s)(?P<heading>{_HEADING})(?P<first>{_RESOURCES})(?!(?P=heading)){_HEADING}(?P<second>{_RESOURCES})"
_COUNT = r"""(nvidia\.com/[\w.-]+)"?: ?["']?(\d{1,6})\b"""
# Owners and images have names too. The node's own is followed by one of these keys.
_NAME = (
    r'(?:\bName: |(?<![\w/.-])name"?: ?"?)(?P<name>[a-z0-9][a-z0-9.-]{0,252})'
    r'(?P<own>"?,?\s?"?(?:ownerReferences|resourceVersion|selfLink|Roles))?'
)


def read(passage: Passage) -> Iterator[Signal]:
    since = 0
    for pair in passage.find("nvidia.com/", _PAIR):
        lists = ("first", "second") if pair["heading"][0] in "Cc" else ("second", "first")
        capacity, allocatable = (_counts(passage, *pair.span(name)) for name in lists)
        for resource, offered in allocatable.items():
            if resource in capacity and int(offered[2]) < int(capacity[resource][2]):
                names = list(re.compile(_NAME).finditer(passage.text, since, pair.start()))
                name = next(reversed([one for one in names if one["own"]] or names), None)
                origin = replace(passage.origin(offered.start()), host=name["name"] if name else None)
                yield Signal(origin, "gpus-withheld", {"capacity": capacity[resource][2], "offered": offered[2]})
        since = pair.start("second")


def _counts(passage: Passage, start: int, end: int) -> dict[str, re.Match[str]]:
    """The first of each, since the text runs on into the next node's labels."""
    return {count[1]: count for count in reversed(list(re.compile(_COUNT).finditer(passage.text, start, end)))}
