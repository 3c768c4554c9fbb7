"""What CUDA itself has changed since."""

import re

from cudawhy.porting import manual_tasks
from cudawhy.porting.c_file import CFile
from cudawhy.porting.c_project import CProject
from cudawhy.porting.syntax import field, inside, text_of

_RENAMED = {"cudaThreadSynchronize": "cudaDeviceSynchronize", "cudaThreadExit": "cudaDeviceReset"}
_WARP = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__ballot", "__any", "__all")
_MAY_BE_OLD = re.compile(r"cudaThread|__shfl|__ballot|__any\b|__all\b|\btexture\s*<|atomicAdd\s*\(\s*double")
_TEXTURE = re.compile(r"texture<\w+(,\w+){0,2}>\w")
_WITHOUT_THE_BUILT_IN = "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600\n"


def port_kernels(c: CProject) -> None:
    for file in c.files.values():
        if _MAY_BE_OLD.search(file.source.text):
            _uses(file, c)
            _own_atomic_add(file)


def _uses(file: CFile, c: CProject) -> None:
    source = file.source
    for place, token in enumerate(file.tokens):
        if token.text in _RENAMED and token.macro != place:
            source.replace(token.start, token.end, _RENAMED[token.text], f"{token.text} becomes {_RENAMED[token.text]}")
        elif token.text in _WARP and file.text_at(place + 1) == "(":
            # A file that has the new form too chooses between them with #if.
            if f"{token.text}_sync" not in file.words and token.text not in c.defined_for(file):
                source.leave(manual_tasks.WARP_WITHOUT_MASK, token.start, f"{token.text}_sync")
        elif token.text == "texture" and _TEXTURE.match(file.text_at(place, 12)):
            source.leave(manual_tasks.TEXTURE_REFERENCE, token.start)


def _own_atomic_add(file: CFile) -> None:
    """CUDA has had one for doubles since sm_60, and a second is an error."""
    source = file.source
    for function in file.functions("atomicAdd"):
        for_doubles = re.search(r"\(\s*double\s*\*", text_of(field(function, "declarator")))
        if for_doubles and not inside(function, "namespace_definition", "template_declaration"):
            start = source.line_start(function.start_byte)
            if source.text[start : function.start_byte].strip():
                source.insert(start := function.start_byte, "\n")
            source.insert(start, _WITHOUT_THE_BUILT_IN, "the project's atomicAdd for doubles gives way to CUDA's")
            rest = source.text[function.end_byte : source.line_end(function.end_byte)].strip()
            source.insert(function.end_byte, "\n#endif" + "\n" * bool(rest))
