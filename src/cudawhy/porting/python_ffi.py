"""The build scripts and loaders of torch.utils.ffi."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudawhy.porting import manual_tasks
from cudawhy.porting.project import Project
from cudawhy.porting.python_file import Imported, PythonFile, content_of, keywords_of, owner_of
from cudawhy.porting.syntax import Node, field, inside, kind, parts, text_of

_FFI = "torch.utils.ffi"
_BUILDS = "create_extension comes from legacy_torch/legacy_ffi.py, which builds a C++ extension"
_LOADS = "the loader takes the functions as they are: the bindings accept tensors"
_CFFI_METHODS = ("new", "cast", "string", "buffer", "callback", "NULL", "from_buffer")


def is_ffi_script(file: PythonFile) -> bool:
    text = file.source.text
    return "create_extension" in text and ("legacy_ffi" in text or any(_uses(file, "create_extension")))


def named_headers(script: PythonFile) -> set[str]:
    strings = (inside(node, "string") for node in script.nodes(r"\.h(?=[\"'])"))
    return {text_of(content).rpartition("/")[2] for string in strings if (content := content_of(string))}


def _uses(file: PythonFile, name: str) -> Iterator[Node]:
    dotted = (owner_of(node) or node for node in file.names(name))
    return (node for node in dotted if f"{_FFI}.{name}" in file.meanings(node))


def port_ffi_python(file: PythonFile, project: Project, has_script: bool) -> None:
    if "ffi" not in file.source.text:
        return
    old = [one for one in file.imports if f"{one.name}.".startswith(f"{_FFI}.")]
    for statement, group in groupby(old, lambda one: one.statement):
        _import(file, project, statement, list(group))
    for node in _uses(file, "create_extension"):
        if text_of(node).startswith(_FFI):  # `import torch.utils.ffi` can be given no stand-in
            file.replace(node, "legacy_ffi.create_extension")
    if has_script:
        _setup(file, project)
    if any(one.name.endswith("._wrap_function") for one in old) or "_wrap_function = lambda" in file.source.text:
        return
    for node in file.names(*_CFFI_METHODS) if has_script and not file.imports_from("cffi") else ():
        if (owner := owner_of(node)) and re.search(r"(^|\.)_?ffi$", text_of(field(owner, "object"))):
            file.source.leave(manual_tasks.FFI_OBJECT, node.start_byte, text_of(owner))


def _reach(file: PythonFile, before: Node) -> list[str]:
    imports = [f"import {name}" for name in ("os", "sys") if not file.has_module(name, before)]
    return [*imports, 'sys.path.append(os.path.join(os.path.dirname(os.path.abspath(__file__)), "{support}"))']


def _import(file: PythonFile, project: Project, statement: Node, old: Sequence[Imported]) -> None:
    building, loading, ported = [], [], []
    for one in old:
        name = one.name.removeprefix(_FFI).lstrip(".")
        if name == "_wrap_function":
            loading += ["import torch", f"{one.bound} = lambda function, ffi: function"]
        elif name in ("create_extension", "*"):
            building.append(f"from legacy_ffi import {file.text(one.node)}")
        elif not name:
            building += (
                ["import torch", "import legacy_ffi"] if one.bound == _FFI else [f"import legacy_ffi as {one.bound}"]
            )
        else:
            file.source.leave(manual_tasks.FFI_OBJECT, one.node.start_byte, one.name)
            continue
        ported.append(one)
    if building:
        lines = [*file.without(statement, ported), *loading, *_reach(file, statement), *building]
        text = file.in_place_of(statement, lines)
        project.use_support(file.source, "legacy_ffi.py", statement.start_byte, statement.end_byte, text, _BUILDS)
    elif loading:
        file.replace(statement, file.in_place_of(statement, [*file.without(statement, ported), *loading]), _LOADS)


def _setup(file: PythonFile, project: Project) -> None:
    for name in file.names("cffi_modules"):
        argument, call = name.parent, inside(name, "call")
        value, keywords = field(argument, "value"), keywords_of(call)
        if not (argument and value and call and keywords.get("cffi_modules") == argument):
            continue
        if keywords.keys() & {"ext_modules", "cmdclass"}:
            file.source.leave(manual_tasks.SETUP_CONFLICT, name.start_byte)
            continue
        at = file.top_of(call)
        text = "\n".join([*_reach(file, call), "from legacy_ffi import setup_arguments", "", ""])
        project.use_support(file.source, "legacy_ffi.py", at, at, text, "")
        file.source.replace(name.start_byte, value.start_byte, "**setup_arguments(", "cffi_modules become ext_modules")
        file.source.insert(value.end_byte, ")")
        needs = field(keywords.get("setup_requires"), "value")
        cffi = [one for one in parts(needs) if re.match(r"cffi\b", text_of(content_of(one)))]
        if cffi and kind(needs) == "list":
            file.remove_items(cffi, "the build no longer needs cffi")
