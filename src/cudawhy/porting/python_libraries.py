"""Names that torch, NumPy and the standard library have since moved or dropped."""

import re
from itertools import groupby

from cudawhy.porting import manual_tasks
from cudawhy.porting.python_file import PythonFile, is_guarded, owner_of
from cudawhy.porting.python_scopes import binder_of
from cudawhy.porting.syntax import Node, field, inside, text_of

_CONTAINERS = ("Callable", "Iterable", "Iterator", "Mapping", "MutableMapping", "MutableSequence", "Sequence", "Sized")
_VALUES = {
    "torch._six.PY2": "False",
    "torch._six.PY3": "True",
    "torch._six.PY37": "True",
    "torch._six.string_classes": "(str, bytes)",
    "torch._six.int_classes": "int",
    "torch._six.inf": 'float("inf")',
    "torch._six.nan": 'float("nan")',
    # These were the built-in types under another name.
    **{f"numpy.{name}": name for name in ("float", "int", "object", "str", "complex")},
    "numpy.unicode": "str",
}
_BUILT_IN = re.compile(r"\b(?:float|int|object|str|bytes|complex)\b")
_MOVED = {
    "torch._six.container_abcs": "collections.abc",
    "torch._six.queue": "queue",
    "torch.hub._download_url_to_file": "torch.hub.download_url_to_file",
    "torch.utils.model_zoo._download_url_to_file": "torch.hub.download_url_to_file",
    "torch.utils.model_zoo.urlparse": "urllib.parse.urlparse",
    "torch.utils.model_zoo.HASH_REGEX": "torch.hub.HASH_REGEX",
    "torchvision.models.utils.load_state_dict_from_url": "torch.hub.load_state_dict_from_url",
    "cPickle": "pickle",
    # Aliases that NumPy 2.4.6 lists in _expired_attrs_2_0.py.
    **{f"numpy.{old}": "numpy.inf" for old in ("Inf", "Infinity", "infty", "PINF")},
    "numpy.NaN": "numpy.nan",
    "numpy.float_": "numpy.float64",
    **{f"collections.{name}": f"collections.abc.{name}" for name in _CONTAINERS},
}
# Each is absent from torch 2.14.1 or SciPy 1.17.1. For Apex, see `apex-amp` in sources.tsv.
_GONE = {
    "torch._six": "use the standard library",
    "torch._thnn": "use torch.nn.functional",
    "torch.nn._functions": "use torch.nn.functional",
    "torch.legacy": "use torch.nn",
    "torch.utils.serialization.load_lua": "convert the file with a torch before 1.0",
    "torch.utils.trainer": "write the training loop out",
    "apex.amp": "Apex dropped amp: use torch.autocast and torch.amp.GradScaler. In float32, remove its calls",
    "scipy.misc.imread": "use imageio.v2.imread",
    "scipy.misc.imsave": "use imageio.v2.imwrite",
    "scipy.misc.imresize": "use Pillow's Image.resize",
}
_AMP_DECORATORS = {"float_function", "half_function", "promote_function"}
_WITHOUT_AMP = """try:
    from apex import amp
except ImportError:
    from types import SimpleNamespace

    amp = SimpleNamespace({})"""


def port_libraries(file: PythonFile) -> None:
    _optional_amp(file)
    _imports(file)
    for name in file.names(*{old.rpartition(".")[2] for old in (*_VALUES, *_MOVED, *_GONE)}):
        owner = owner_of(name)
        if owner and not binder_of(owner):
            _attribute(file, owner, name)


def _attribute(file: PythonFile, owner: Node, name: Node) -> None:
    for old in sorted(file.meanings(owner) & {*_VALUES, *_MOVED, *_GONE}):
        if old in file.project.assigned(text_of(name)) or is_guarded(owner):
            continue  # the project has put it back, or does without
        new = _VALUES.get(old) or _MOVED.get(old)
        if not new:
            is_ported = file.meanings(owner.parent) & {*_VALUES, *_MOVED}
            if not is_ported and not any(old in _gone(one.name) for one in file.imports):
                file.source.leave(manual_tasks.REMOVED_MODULE, name.start_byte, _GONE[old])
        elif not file.means(owner, re.escape(old)):
            file.source.leave(manual_tasks.NOT_PROVED, name.start_byte, f"{old} is now {new}")
        elif old in _VALUES:
            file.replace(owner, new := _value(file, old, owner), f"{old} becomes {new}")
        elif old.startswith("collections."):
            file.source.insert(name.start_byte, "abc.", f"{old} becomes {new}")
            _import_abc(file, text_of(field(owner, "object")))
        elif old.startswith("numpy."):
            file.replace(name, new.removeprefix("numpy."), f"{old} becomes {new}")
        else:
            file.source.leave(manual_tasks.REMOVED_MODULE, name.start_byte, f"use {new}")


def _gone(name: str) -> list[str]:
    return [gone for gone in _GONE if f"{name}.".startswith(f"{gone}.")]


def _value(file: PythonFile, old: str, use: Node) -> str:
    return _BUILT_IN.sub(lambda found: file.builtin(found[0], use), _VALUES[old])


def _optional_amp(file: PythonFile) -> None:
    """Apex's casting decorators act only after amp.initialize(), which cannot be called where amp is absent."""
    for one in file.imports:
        if text_of(one.statement) != "from apex import amp" or one.statement.parent != file.tree:
            continue
        if file.project.hides(file, "apex") or file.variables("SimpleNamespace").mentions:
            continue
        uses = {text_of(field(name.parent, "attribute")) for name in file.names("amp") if name.parent != one.node}
        if uses <= _AMP_DECORATORS and file.source.line(one.statement.start_byte) == file.text(one.statement):
            idle = ", ".join(f"{name}=lambda function: function" for name in sorted(uses))
            what = "Apex's amp becomes optional: only decorators use it"
            file.replace(one.statement, _WITHOUT_AMP.format(idle), what)


def _import_abc(file: PythonFile, bound: str) -> None:
    """`import collections` alone need not load its abc."""
    if all(one.name != "collections.abc" or one.statement.parent != file.tree for one in file.imports):
        for one in file.imports:
            if one.name == "collections" == one.bound == bound:
                file.source.insert(one.node.end_byte, ".abc")


def _has_working_fallback(file: PythonFile, statement: Node) -> bool:
    """Unless both the import and its fallback are gone."""
    if not is_guarded(statement):
        return False
    attempt = inside(statement, "try_statement")
    gone = (one for one in file.imports if one.name in _MOVED and inside(one.statement, "try_statement") == attempt)
    places = {bool(inside(one.statement, "except_clause")) for one in gone}
    return places != {True, False} or inside(statement, "except_clause") is not None


def _imports(file: PythonFile) -> None:
    for statement, group in groupby(file.imports, lambda one: one.statement):
        if _has_working_fallback(file, statement) or file.source.is_edited(statement.start_byte):
            continue
        ported, lines = [], []
        for one in group:
            if file.project.hides(file, one.name.partition(".")[0]):
                continue
            if one.name in _VALUES:
                lines.append(f"{one.bound} = {_value(file, one.name, statement)}")
            elif one.name in _MOVED:
                module, _, name = _MOVED[one.name].rpartition(".")
                alias = f" as {one.bound}" if one.bound != name else ""
                lines.append(f"{f'from {module} ' if module else ''}import {name}{alias}")
            else:
                for gone in _gone(one.name):
                    file.source.leave(manual_tasks.REMOVED_MODULE, one.node.start_byte, _GONE[gone])
                continue
            ported.append(one)
        if ported:
            what = "; ".join(f"{one.name} becomes {_VALUES.get(one.name) or _MOVED[one.name]}" for one in ported)
            file.replace(statement, file.in_place_of(statement, [*file.without(statement, ported), *lines]), what)
