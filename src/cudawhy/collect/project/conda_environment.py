"""Reads conda's environment.yml."""

import re

import yaml

from cudawhy.collect.project.conda import channel, conda_pin, python_among
from cudawhy.collect.project.files import File, quoted
from cudawhy.collect.project.pip import PipRun
from cudawhy.model.facts import Setting, Topic
from cudawhy.model.pins import Format, Project, Request, Spot, Syntax, Tool, Variant

_LONGEST = 1 << 20


def read_environment(file: File) -> Project:
    keys = _mapping(_composed(file))
    if "dependencies" not in keys:
        raise file.error(1, "this is not a conda environment: it has no `dependencies:`")
    channels = [channel(node.value, _spot(file, node)) for node in _scalars(file, keys, "channels")]
    pins, pip = [], PipRun(Tool.PIP)
    anchors = {"channels": channels[0].spot} if channels else {}
    top = next((number for number, line in enumerate(file.lines, 1) if line.startswith("dependencies")), 0)
    anchors |= {"top": file.spot(top, "")} if top and "channels" not in keys else {}
    for node in _items(file, keys, "dependencies"):
        if not isinstance(node, yaml.ScalarNode):
            for item in _scalars(file, _mapping(node), "pip"):
                anchors["pip"] = _spot(file, item)
                if text := re.sub(r"(?<!\S)#.*", "", item.value).strip():
                    pip.line(file, text, _spot(file, item))
        elif node.value:
            anchors.setdefault("dependencies", _spot(file, node))
            with file.blaming(node.start_mark.line + 1):
                pins.append(conda_pin(node.value, _spot(file, node)))
    archs = _mapping(keys.get("variables")).get("TORCH_CUDA_ARCH_LIST")
    settings: tuple[Setting, ...] = ()
    if isinstance(archs, yaml.ScalarNode):
        settings = (Setting(_spot(file, archs).origin, Topic.EXTENSION_ARCHS, quoted(archs.value)),)
    pip.flags.add("upgrade")  # conda runs `pip install -U -r`
    requests = (Request(Tool.CONDA, tuple(pins), tuple(channels)), pip.request())
    variant = Variant(requests, "", python_among(pins), settings, tuple(pip.notes))
    return Project(file.path, Format.CONDA, (variant,), anchors)


def _composed(file: File) -> yaml.Node | None:
    """Nodes keep their lines, and an alias stays one node however often it is used."""
    text = "\n".join(line.expandtabs(2) for line in file.lines).translate({0x85: " ", 0x2028: " ", 0x2029: " "})
    if len(text) > _LONGEST:
        raise file.error(1, "over 1 MB, too large for a conda environment")
    # The loader in C is not used, since deep nesting overflows its stack.
    try:
        loader = yaml.SafeLoader(text)
        try:
            return loader.get_node() if loader.check_node() else None
        except RecursionError:
            raise file.error(loader.line + 1, "not valid YAML: nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise file.error(line, f"not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise file.error(text.count("\n", 0, error.position) + 1, f"not valid YAML: {error.reason}") from None


def _mapping(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _items(file: File, keys: dict[str, yaml.Node], key: str) -> list[yaml.Node]:
    node = keys.get(key)
    if node is None or not node.value:
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise file.error(node.start_mark.line + 1, f"`{key}:` must be a list, each item after a dash and a space")
    return list(dict.fromkeys(node.value))


def _scalars(file: File, keys: dict[str, yaml.Node], key: str) -> list[yaml.Node]:
    items = _items(file, keys, key)
    if odd := next((item for item in items if not isinstance(item, yaml.ScalarNode)), None):
        raise file.error(odd.start_mark.line + 1, f"each item of `{key}:` must be plain text")
    return items


def _spot(file: File, node: yaml.Node) -> Spot:
    line = min(node.start_mark.line, len(file.lines) - 1)
    before = file.lines[line].expandtabs(2)[: node.start_mark.column]
    if before.strip() == "-":
        return file.spot(line + 1, node.value, Syntax.ITEM, before.index("-"))
    return file.spot(line + 1, node.value, Syntax.STRING)
