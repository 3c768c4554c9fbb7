"""C over TH tensors. It stays as it is, and includes the support folder's th.h in place of torch's."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

from cudawhy.porting import manual_tasks
from cudawhy.porting.c_file import CFile, declared_name
from cudawhy.porting.c_project import TH_NAME, CProject
from cudawhy.porting.project import support_text
from cudawhy.porting.syntax import field, kind, parts, text_of, walk

_TENSOR = re.compile(r"TH(?:Cuda)?(?:Byte|Char|Short|Int|Long|Float|Double)Tensor|THCudaTensor")


@cache
def supplied_names() -> frozenset[str]:
    """Read from the headers, so that the two cannot disagree."""
    text = support_text("th.h") + support_text("thc.h")
    of_tensors = {
        *re.findall(r"\bT##_(\w+) ", text),
        *re.findall(r"TH_[A-Z]+\(T, (?:\w+, )+(?!name)([a-z]\w*)\)", text),
    }
    of_tensors |= {f"{name}{dims}d" for name in re.findall(r"T##_(\w+)##N##d", text) for dims in range(1, 5)}
    of_storages = re.findall(r"\bS##_(\w+) ", text)
    names = set(re.findall(r"\bTH\w+", re.sub(r"(?s)/\*.*?\*/", "", text)))
    for tensor, storage in re.findall(r"X\((TH\w+), (TH\w+),", text):
        names.update(f"{tensor}_{name}" for name in of_tensors)
        names.update(f"{storage}_{name}" for name in of_storages)
    return frozenset(names)


def port_ffi_sources(c: CProject, headers: Iterable[CFile]) -> None:
    """`headers` are those whose functions Python may call."""
    for file in c.ffi:
        if c.has_ffi_script:
            _includes(file, c)
            _missing_names(file, c)
        elif includes := c.th_includes(file):
            file.source.leave(manual_tasks.NO_BUILD_SCRIPT, includes[0].start)
    for header in headers:
        _missing_names(header, c)
        _unbound_types(header)


def c_that_is_cxx(c: CProject) -> list[PurePosixPath]:
    """Such projects were built with CC=g++."""
    sources = (file for file in c.ffi if file.source.path.suffix == ".c")
    return [file.source.path for file in sources if any(map(_has_templates, c.closure(file)))]


def _has_templates(file: CFile) -> bool:
    uses = (one for at, one in enumerate(file.tokens) if one.text == "template" and file.text_at(at + 1) == "<")
    return any(not file.is_conditional(token.start, "__cplusplus|__CUDACC__") for token in uses)


def _includes(file: CFile, c: CProject) -> None:
    for include in c.th_includes(file):
        if "Generate" in include.name:
            remark = "it repeats the file for each type: write out the types that you need"
            file.source.leave(manual_tasks.TH_IN_FFI, include.start, remark)
            continue
        name = "thc.h" if "THC" in include.name else "th.h"
        what = f"{include.name} becomes legacy_torch/{name}, the same C interface over today's tensors"
        c.project.use_support(file.source, name, include.start, include.end, f'"{{support}}/{name}"', what)


def _missing_names(file: CFile, c: CProject) -> None:
    unknown = {word for word in file.words if TH_NAME.fullmatch(word)} - supplied_names()
    unknown -= c.defined_for(file) if unknown else set()
    for place, token in enumerate(file.tokens):
        if token.text in unknown and file.text_at(place + 1, 2) != "##":  # or it is only the start of a name
            file.source.leave(manual_tasks.TH_IN_FFI, token.start, token.text)


def _unbound_types(header: CFile) -> None:
    for function in walk(header.tree, "function_declarator"):
        declaration = function.parent
        while declaration and declaration.type == "pointer_declarator":
            declaration = declaration.parent
        if not declaration or declaration.type != "declaration":
            continue
        for part in (declaration, *parts(field(function, "parameters"))):
            end = function.start_byte if part is declaration else part.end_byte
            depth = len(re.findall(r"[*\[]", header.source.text[part.start_byte : end]))
            base = field(part, "type")
            bound = _TENSOR.fullmatch(text_of(base)) or (text_of(base) == "char" and part is not declaration)
            if depth > bool(bound) or kind(base) in ("struct_specifier", "union_specifier"):
                remark = f"{text_of(base)} {'*' * depth}".strip() + f" in {declared_name(function)}"
                header.source.leave(manual_tasks.UNBOUND_TYPE, part.start_byte, remark)
