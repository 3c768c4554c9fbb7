"""C++ and CUDA over at::Tensor, from torch 1.x."""

import re
from collections import defaultdict
from functools import partial

from cudawhy.porting import manual_tasks
from cudawhy.porting.aten_calls import CONTEXT, SUPPORT_HEADERS, Calls
from cudawhy.porting.aten_state import port_state
from cudawhy.porting.aten_tensors import dispatch_wrappers, port_tensors
from cudawhy.porting.c_file import CFile
from cudawhy.porting.c_project import TH_NAME, CProject
from cudawhy.porting.removed_names import BASE, port_removed_headers, port_removed_names

_HEADERS = {"THCAtomics.cuh": "ATen/cuda/Atomic.cuh", "THCDeviceUtils.cuh": "ATen/cuda/DeviceUtils.cuh"}
_MAY_BE_OLD = re.compile(
    r"\b(?:TH[A-Z_]|AT_|D?CHECK_[EGLN]|Auto\w*GIL|toC[A-Z]|globalContext|data\s*<|type\s*\("
    r"|(?:at|torch)::(?:Type|C[PU]))"
)
_OF_CUDA = re.compile(r"cuda(?:[A-Z]|$)|cublas|cusparse|CUDA[A-Z]|THC(?!State$)|__global__|dim3")
_OLD_CALL = re.compile(r"TH|AT_|get")
_GLOG_OR_GIL = re.compile(r"D?CHECK_(?:EQ|NE|[LG][ET]|NOTNULL)|Auto(?:No)?GIL")


def port_aten_sources(c: CProject) -> None:
    files = [file for file in c.aten if _MAY_BE_OLD.search(file.source.text)]
    needs: dict[CFile, list[str]] = defaultdict(list)
    calls = {file: Calls(file, partial(_need, c, needs, file)) for file in files}
    wrappers = dispatch_wrappers(files)
    for file in files:
        defined = c.defined_for(file)
        for place, token in enumerate(file.tokens):
            old = _OLD_CALL.match(token.text) and token.text not in defined
            if old or (_GLOG_OR_GIL.fullmatch(token.text) and not c.is_own(file, token.text)):
                calls[file].port(place)
        port_tensors(file, defined, wrappers)
    port_state(c, calls)
    _port_includes(c, needs)
    for file in files:
        unknown = {word for word in file.words if TH_NAME.fullmatch(word) and not word.startswith("THP")}
        unknown -= c.defined_for(file)  # THP is torch's Python layer, which is still there
        for token in file.tokens:
            if token.text in unknown and not file.source.is_edited(token.start):
                file.source.leave(manual_tasks.TH_IN_ATEN, token.start, token.text)


def _port_includes(c: CProject, needs: dict[CFile, list[str]]) -> None:
    """Replaces the old headers, and adds those that each file now needs."""
    replacements = {file: _replace_includes(file, c) for file in c.aten}
    for file in c.aten:
        new = (name for one in c.relatives(file) for name in (*replacements.get(one, ()), *needs[one]))
        for header in port_removed_names(file, c, {*c.foreign_includes(file), *new}):
            if header.endswith((".cuh", "_kernel.h")):  # not in a header that C++ may include too
                needs[file].append(header)
            else:
                _need(c, needs, file, header)
    for file in c.aten:
        present = {*(include.name for include in file.includes), *replacements[file]}
        for header in dict.fromkeys(needs[file]):
            if not any(name == header or name.endswith(f"legacy_torch/{header}") for name in present):
                _add_include(file, c, header)


def _need(c: CProject, needs: dict[CFile, list[str]], file: CFile, header: str) -> None:
    """A new header goes beside the old one that served, and so under the same #ifdef."""
    needs[next((one for one in c.closure(file) if c.th_includes(one)), file)].append(header)


def _replace_includes(file: CFile, c: CProject) -> set[str]:
    """Gives the new headers."""
    source, present = file.source, port_removed_headers(file, c)
    for include in c.th_includes(file):
        if "Generate" in include.name:
            source.leave(
                manual_tasks.TH_IN_ATEN, include.start, "write a template, and call it from AT_DISPATCH_ALL_TYPES"
            )
            continue
        usual = CONTEXT if "THC" in include.name and _uses_cuda(file, c) else BASE
        new = _HEADERS.get(include.name.rpartition("/")[2], usual)
        if _is_included_before(file, new, include.start):
            source.remove(include.line_start, include.end, f"{include.name} goes: {new} has what is left of it")
        else:
            source.replace(include.start, include.end, f"<{new}>", f"{include.name} becomes {new}")
        present.add(new)
    return present


def _is_included_before(file: CFile, name: str, offset: int) -> bool:
    """With no #else or #endif between, which could make the earlier one count for less."""
    earlier = [include.end for include in file.includes if include.name == name and include.end < offset]
    return bool(earlier) and not re.search(r"#\s*e[ln]", file.source.text[earlier[-1] : offset])


def _uses_cuda(file: CFile, c: CProject) -> bool:
    """CPU sources often include THC.h for nothing, and should then build without CUDA."""
    users = (one for one in c.aten if file in c.closure(one))
    return any(one.source.path.suffix in (".cu", ".cuh") or any(map(_OF_CUDA.match, one.words)) for one in users)


def _add_include(file: CFile, c: CProject, header: str) -> None:
    old = c.th_includes(file)
    fitting = [one for one in old if ("THC" in one.name) == ("cuda" in header)]
    anchors = fitting or old or c.aten_includes(file) or file.includes
    at = anchors[0].line_start if anchors else 0
    if header not in SUPPORT_HEADERS:
        file.source.insert(at, f"#include <{header}>\n", f"{header} is included")
    else:
        text = f'#include "{{support}}/{header}"\n'
        c.project.use_support(file.source, header, at, at, text, f"legacy_torch/{header} is included")
