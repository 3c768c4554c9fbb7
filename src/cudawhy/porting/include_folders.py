"""Relative include folders. torch now builds with ninja, which runs the compiler in another folder."""

import re

from cudawhy.porting.python_file import PythonFile, arguments_of, call_of, content_of, owner_of
from cudawhy.porting.python_values import Proof, mentions_of, method_of, operands_of, operator_of, receiver_of
from cudawhy.porting.syntax import Node, field, inside, kind, parts, text_of

_CHANGE = "an include folder becomes absolute, since ninja compiles in another folder"
_COMPILER = re.compile(r"(?i)(nvcc|gcc|[gc]\+\+|cc)\W*$")
_ROOTED = re.compile(r"[/\\~]|[A-Za-z]:")
_GIVES_ABSOLUTE = (
    r"os\.(path\.(abspath|realpath|expanduser)|getcwd|getenv|environ\..*)|.*(get_\w*inc\w*|include_paths|CUDA_HOME)"
)
_AS_ITS_FIRST_ARGUMENT = r"os\.path\.(join|dirname|normpath)|pathlib\.Path"
# They make the folders absolute themselves.
_NEEDS_NO_HELP = re.compile(r"(^|\.)(setup|create_extension)$")


def port_include_folders(file: PythonFile) -> None:
    if re.search(r"use_ninja\s*=\s*False", file.source.text):
        return
    for key in file.nodes(r"\binclude_dirs\b"):
        holder = key.parent and (key.parent.parent if key.type == "string_content" else key.parent)
        value = field(holder, "value") if kind(holder) in ("keyword_argument", "pair") else None
        if value and value != key and not _NEEDS_NO_HELP.search(text_of(field(inside(key, "call"), "function"))):
            _folders(file, value)
    for start in file.nodes(r"""(?<=["'])-I"""):
        if start.type == "string_content" and (string := start.parent) and start == parts(string)[1]:
            _flag(file, string)


def _absolute(file: PythonFile, use: Node, folder: str) -> str:
    return f"{file.module('os', use)}.path.abspath({folder})"


def _folders(file: PythonFile, value: Node) -> None:
    if value.type == "list" and not any(one.type == "list_splat" for one in parts(value)):
        for one in (one for one in parts(value) if not Proof(file, _is_absolute).holds(one)):
            file.replace(one, _absolute(file, one, file.text(one)), _CHANGE)
    elif not Proof(file, _is_absolute).holds(value) or _grows_by_a_relative_one(file, value):
        file.source.insert(value.start_byte, f"[{_absolute(file, value, 'folder')} for folder in (", _CHANGE)
        file.source.insert(value.end_byte, ") or ()]")


def _flag(file: PythonFile, string: Node) -> None:
    flag, start = _computed_from(string), file.text(parts(string)[1]).removeprefix("-I")
    holder, following, quote = flag.parent, flag.next_named_sibling, text_of(string)[-1]
    listed = kind(holder) in ("list", "tuple", "list_comprehension") or method_of(holder and holder.parent) == "append"
    if not listed or _COMPILER.search(text_of(parts(holder)[0])) or _ROOTED.match(start) or " " in start:
        return  # or it is part of a command that the script runs itself
    if flag == string and content_of(string):
        if start:
            file.replace(flag, f"{quote}-I{quote} + {_absolute(file, flag, f'{quote}{start}{quote}')}", _CHANGE)
        elif following and not Proof(file, _is_absolute).holds(following):
            file.replace(following, _absolute(file, flag, file.text(following)), _CHANGE)
    elif not (re.match(r"$|\{\w*\}|%s", start) and Proof(file, _is_absolute).holds(_first_filling(string))):
        file.replace(flag, f"{quote}-I{quote} + {_absolute(file, flag, f'({file.text(flag)})[2:]')}", _CHANGE)


def _computed_from(node: Node) -> Node:
    """The whole of "-I" + a + b, "-I%s" % a or "-I{}".format(a)."""
    parent = node.parent
    if parent and parent.type == "binary_operator" and field(parent, "left") == node:
        return _computed_from(parent)
    call = call_of(parent)
    return _computed_from(call) if call and method_of(call) == "format" else node


def _first_filling(string: Node) -> Node | None:
    inserted = (parts(part)[0] for part in parts(string) if part.type == "interpolation")
    formatted = next(iter(arguments_of(call_of(string.parent))), None)
    return next(inserted, None) or field(string.parent, "right") or formatted


def _grows_by_a_relative_one(file: PythonFile, value: Node) -> bool:
    uses = (one.parent for one in mentions_of(file, value) if not owner_of(one)) if value.type == "identifier" else ()
    calls = (call for use in uses if method_of(call := call_of(use)) in ("append", "extend", "insert"))
    return not all(Proof(file, _is_absolute).holds(one) for call in calls for one in arguments_of(call)[-1:])


def _is_absolute(proof: Proof, node: Node) -> bool:
    """A folder, or a list of them."""
    file, function = proof.file, field(node, "function")
    if node.type in ("list", "tuple", "list_splat"):
        return all(map(proof.holds, parts(node)))
    if node.type == "string":
        start = parts(node)[1]
        return proof.holds(parts(start)[0]) if start.type == "interpolation" else bool(_ROOTED.match(text_of(start)))
    if node.type in ("binary_operator", "augmented_assignment"):
        left, right = operands_of(node)
        below = kind(right) == "string" or operator_of(node) == "/"
        return proof.holds(left) and (below or proof.holds(right))
    if node.type == "boolean_operator":
        return all(map(proof.holds, operands_of(node)))
    if node.type == "list_comprehension":
        return proof.holds(field(node, "body"))
    if node.type == "attribute" and text_of(field(node, "attribute")) == "parent":
        return proof.holds(field(node, "object"))
    if file.means(function, _AS_ITS_FIRST_ARGUMENT) or text_of(function) == "str":
        return proof.holds(next(iter(arguments_of(node)), None))
    if method_of(node) in ("resolve", "absolute") or (method_of(node) == "joinpath" and proof.holds(receiver_of(node))):
        return True
    # A script's __file__ is absolute since Python 3.9.
    return node.type == "none" or text_of(node) == "__file__" or file.means(function or node, _GIVES_ABSOLUTE)
