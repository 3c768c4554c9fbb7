"""Builds in Python: setup.py, build.py, and calls of cpp_extension.load."""

import re
from collections.abc import Iterator

from cudawhy.porting import manual_tasks
from cudawhy.porting.compiler_flags import ANY_ARCH, ARCH_FLAGS, ARCH_LIST, NATIVE, OLD_STANDARD, TOOLKIT, Target
from cudawhy.porting.include_folders import port_include_folders
from cudawhy.porting.python_file import PythonFile, arguments_of, content_of
from cudawhy.porting.python_values import method_of
from cudawhy.porting.syntax import Node, field, inside, kind, parts, text_of

# torch 2.14 needs C++20, and passes it only where the build names no standard.
# Its libraries have libstdc++'s new ABI, so a module built for the old one does not import.
_STANDARD = re.compile(
    rf"{OLD_STANDARD.pattern}|--?std=(?:c|gnu)\+\+(?:17|1z)|/std:c\+\+1[147]|-D_GLIBCXX_USE_CXX11_ABI=0"
)
_TOOLKIT_IMPORT = "from torch.utils.cpp_extension import CUDA_HOME as _CUDA_HOME\n"
_LISTS = ("list", "tuple")


def is_aten_script(file: PythonFile) -> bool:
    return "cpp_extension" in file.source.text


def port_build(file: PythonFile, target: Target, by_torch: bool) -> None:
    """`by_torch`: torch passes the flags, and adds its own for what they leave out."""
    if not by_torch and not re.search(r"nvcc|\bExtension\(", file.source.text):
        return
    settled: set[Node] = set()
    flagged = _strings(file, rf"{ANY_ARCH.pattern}|{NATIVE}|{_STANDARD.pattern}")
    for group in dict.fromkeys(one.parent for one in flagged if one.parent and one.parent.type in _LISTS):
        settled.update(_flag_list(file, group, target, by_torch))
    for string in (one for one in flagged if one not in settled):
        _lone_string(file, string, target, by_torch)
    _arch_list(file, target)
    if is_aten_script(file):
        port_include_folders(file)
    toolkits = _strings(file, TOOLKIT.pattern)
    for string in toolkits:
        _toolkit(file, string, toolkits[0])


def _strings(file: PythonFile, pattern: str) -> list[Node]:
    """Those that are not documentation, a message or a test."""
    found = dict.fromkeys(inside(node, "string") for node in file.nodes(pattern) if node.type == "string_content")
    return [
        string
        for string in found
        if string
        and kind(string.parent) not in ("expression_statement", "module", "block")
        and not inside(string, "raise_statement", "print_statement", "comparison_operator")
        and not re.search(r"\b(print|warn|warning|info|write)$", text_of(field(inside(string, "call"), "function")))
    ]


def _architectures_in(items: list[Node]) -> Iterator[Node]:
    """A flag may be one item, or two."""
    texts = [text_of(content_of(item)) for item in items]
    for place, text in enumerate(texts):
        if ARCH_FLAGS.fullmatch(text.strip()):
            yield items[place]
        elif place and ARCH_FLAGS.fullmatch(f"{texts[place - 1]} {text}"):
            yield from items[place - 1 : place + 1]


def _flag_list(file: PythonFile, group: Node, target: Target, by_torch: bool) -> list[Node]:
    items = parts(group)
    architectures = list(_architectures_in(items))
    standards = [item for item in items if by_torch and _STANDARD.fullmatch(text_of(content_of(item)))]
    gone = [] if target.keeps([text_of(content_of(item)) for item in architectures]) else list(architectures)
    runs_nvcc = any("nvcc" in text_of(item).lower() for item in items[:1])
    if gone and (flags := target.flags or ([] if by_torch and not runs_nvcc else [NATIVE])):
        quote = text_of(first := gone.pop(0))[-1]
        file.replace(first, ", ".join(f"{quote}{flag}{quote}" for flag in flags), target.change)
    changes = [target.change] * bool(gone) + [f"{text_of(content_of(one))} goes: torch chooses" for one in standards]
    if gone or standards:
        file.remove_items([item for item in items if item in gone or item in standards], "; ".join(changes))
    return [*architectures, *standards]


def _lone_string(file: PythonFile, string: Node, target: Target, by_torch: bool) -> None:
    source, text = file.source, file.text(string)
    call = inside(string, "call")
    appended = arguments_of(call) == [string] and method_of(call) == "append"
    whole = text_of(content_of(string))
    for found in ARCH_FLAGS.finditer(text):
        if target.keeps(found[0].split()):
            text = text.replace(found[0], " " * len(found[0]))
        elif len(target.cards) < 2 or whole != found[0]:  # one argument cannot hold two flags
            start = string.start_byte + found.start()
            source.replace(start, start + len(found[0]), " ".join(target.flags) or NATIVE, target.change)
            text = text.replace(found[0], " " * len(found[0]))
    if ANY_ARCH.search(text):
        source.leave(manual_tasks.FIXED_ARCHITECTURE, string.start_byte)
    if by_torch and call and appended and _STANDARD.fullmatch(whole):
        file.replace(field(field(call, "function"), "attribute") or call, "extend", f"{whole} goes: torch chooses")
        file.replace(string, "[]")
    elif by_torch and OLD_STANDARD.search(text):
        source.leave(manual_tasks.FIXED_STANDARD, string.start_byte)


def _arch_list(file: PythonFile, target: Target) -> None:
    for key in _strings(file, ARCH_LIST):
        holder = key.parent
        if kind(holder) == "subscript" and holder and field(holder.parent, "left") == holder:
            value = field(holder.parent, "right")
            if value and content_of(value):
                environment = file.text(field(holder, "value") or holder)
                file.replace(value, f'{environment}.get("{ARCH_LIST}", "{target.arch_list}")', target.change)
        elif _is_default_for(key) and (target.cards or text_of(parts(holder)[1]).strip("\"'")):
            file.replace(parts(holder)[1], f'"{target.arch_list}"', target.change)


def _is_default_for(key: Node) -> bool:
    """As in setdefault(key, "7.0")."""
    call = key.parent.parent if key.parent else None
    return method_of(call) == "setdefault" and [one.type for one in arguments_of(call)][1:] == ["string"]


def _toolkit(file: PythonFile, string: Node, first: Node) -> None:
    """The import goes above `first`, the earliest string that names a toolkit."""
    content = content_of(string)
    found = TOOLKIT.match(file.text(content)) if content else None
    call = inside(string, "call") if kind(string.parent) == "argument_list" else None
    joined = text_of(field(call, "function")).endswith("join")
    plain = joined or kind(string.parent) in (*_LISTS, "assignment", "keyword_argument", "pair")
    # The plain folder under a condition is the script's own fallback.
    conditional = inside(string, "if_statement", "for_statement", "try_statement", "function_definition")
    if found and content and plain and (found["release"] or not conditional or kind(string.parent) == "list"):
        rest, quote = file.text(content)[found.end() :], text_of(string)[-1]
        new = '(_CUDA_HOME or "/usr/local/cuda")' + (f" + {quote}{rest}{quote}" if rest else "")
        file.replace(string, new, "the toolkit is the one that torch finds")
        if _TOOLKIT_IMPORT not in file.source.text:
            file.source.insert(file.top_of(first), _TOOLKIT_IMPORT)
    elif any(one["release"] for one in TOOLKIT.finditer(file.text(string))):
        file.source.leave(manual_tasks.FIXED_TOOLKIT, string.start_byte)
