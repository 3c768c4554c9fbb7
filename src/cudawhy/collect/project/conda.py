"""Reads conda's package specifications, and the lists that `conda list --export` writes."""

import re
from dataclasses import replace

from cudawhy.collect.project.files import File, quoted
from cudawhy.collect.project.requirement import checked_specifier
from cudawhy.model.pins import Format, Index, Pin, Project, Request, Role, Spot, Tool, Variant

_SPEC = re.compile(r"(?:(\S+)::)?([\w.-]+)([^\[]*)(?:\[(.*)\])?")
_KEY = re.compile(r"""(\w+) ?= ?(?:'([^']*)'|"([^"]*)"|([^, ]*))""")
_ARCHIVE = re.compile(r"(\S+)/[\w-]+/([\w.-]+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)(?:#\S*)?")
_VERSION_AND_BUILD = re.compile(r"([<>=!~]*(?:[^ =]|(?<=[<>=!~,|])=)*)[ =]*(.*)")


def conda_pin(text: str, spot: Spot) -> Pin:
    """Raises ValueError with the cause. conda's "pytorch" is given pip's name."""
    text = " ".join(text[:2000].split())
    if archive := _ARCHIVE.fullmatch(text):
        text = "{}::{}={}={}".format(*archive.groups())
    spec = _SPEC.fullmatch(text)
    if not spec:
        raise ValueError(f"`{text[:80]}` is not a conda package")
    channel, name, rest, brackets = spec.groups("")
    parts = _VERSION_AND_BUILD.fullmatch(re.sub(r"(?<=[<>=,|]) | (?=[,|<>])", "", rest.strip()))
    wanted, build = parts.groups() if parts else ("", "")
    keys: dict[str, str] = {key: single or double or bare for key, single, double, bare in _KEY.findall(brackets)}
    wanted, build = keys.get("version") or wanted, keys.get("build") or build
    name = {"pytorch": "torch", "torch": "torch-by-its-pip-name"}.get(name.lower(), name.lower())
    pin = Pin(spot, name, build=quoted(build), channel=quoted(keys.get("channel", channel)))
    try:
        alternatives = (",".join(map(_clause, part.split(","))) for part in wanted.split("|"))
        return replace(pin, specifier="||".join(map(checked_specifier, alternatives)))
    except ValueError:
        return replace(pin, url=quoted(text))  # conda allows versions that PEP 440 does not


def _clause(text: str) -> str:
    """One `=` means "starts with"."""
    number = text.lstrip("<>=!~")
    operator, stem = text.removesuffix(number), number.rstrip(".*")
    if not stem:
        return ""
    if operator == "!=" or operator[:1] in ("<", ">", "~"):
        return operator + (number if operator == "!=" else stem)
    is_prefix = (operator == "=" or number.endswith("*")) and re.fullmatch(r"[\d.]+", stem)
    return f"=={stem}.*" if is_prefix else f"=={stem}"


def channel(name: str, spot: Spot) -> Index:
    return Index(spot, quoted(name), Role.CHANNEL)


def python_among(pins: list[Pin]) -> Pin | None:
    return next((pin for pin in pins if pin.name == "python" and pin.specifier), None)


def read_conda_list(file: File) -> Project:
    pins = []
    for number, line in enumerate(file.lines, 1):
        if (text := line.strip()) and text[0] not in "#@":
            with file.blaming(number):
                pins.append(conda_pin(text, file.spot(number, text)))
    # What pip had installed is listed too, with the build "pypi_0".
    names = {"torch-by-its-pip-name": "torch"}
    by_pip = [pin for pin in pins if pin.build == "pypi_0"]
    wheels = (Pin(it.spot, names.get(it.name, it.name), it.specifier.removesuffix(".*"), url=it.url) for it in by_pip)
    own = Request(Tool.CONDA, tuple(pin for pin in pins if pin.build != "pypi_0"))
    requests = (own, Request(Tool.PIP, tuple(wheels), flags=frozenset({"listed"})))
    return Project(file.path, Format.CONDA_LIST, (Variant(requests, python=python_among(pins)),))
