"""Operators whose meaning torch has changed. They are listed, since the project's age is not known for sure.

Source: `torch-operators`.
"""

import re

from cudawhy.porting import manual_tasks
from cudawhy.porting.python_file import PythonFile, arguments_of, call_of, keywords_of, owner_of
from cudawhy.porting.python_scopes import binder_of
from cudawhy.porting.python_values import is_float, method_of, operands_of, operator_of, receiver_of
from cudawhy.porting.syntax import Node, field, kind, parts, text_of

_INTEGER, _MASK, _BYTES = "integer", "mask", "uint8"
_GIVES = {
    **dict.fromkeys(("long", "int", "short", "argmax", "argmin", "argsort", "nonzero", "randperm"), _INTEGER),
    **dict.fromkeys(("LongTensor", "IntTensor"), _INTEGER),
    **dict.fromkeys(("eq", "ne", "gt", "ge", "lt", "le"), _MASK),
    **dict.fromkeys(("byte", "ByteTensor"), _BYTES),
}
_WITH_INDICES = ("max", "min", "topk", "sort", "kthvalue", "median")
_KEEP_THE_TYPE = re.compile(
    r"view(_as)?|reshape|(un)?squeeze|expand(_as)?|repeat|contiguous|cuda|cpu|clone|detach|t|transpose|permute|flatten"
    r"|gather|zero_|fill_"
)
_TAKE_A_MASK = ("masked_fill", "masked_fill_", "masked_select", "masked_scatter", "masked_scatter_")
_TRUNCATED = "old torch truncated a division of integer tensors: use torch.div(a, b, rounding_mode='trunc')"
_DEEPEST = 8


def list_changed_operators(file: PythonFile) -> None:
    if not file.imports_from("torch"):
        return
    for sign in file.nodes(r"[-+/]=?"):
        is_binary = field(sign.parent, "operator") == sign and field(sign.parent, "left")
        if sign.parent and is_binary and (remark := _arithmetic(file, sign.parent)):
            file.source.leave(manual_tasks.TORCH_MEANING, sign.start_byte, remark)
    for name in file.names("div", "div_", "grid_sample", "affine_grid", *_TAKE_A_MASK):
        if (call := call_of(owner_of(name) or name)) and (remark := _call(file, call, text_of(name))):
            file.source.leave(manual_tasks.TORCH_MEANING, name.start_byte, remark)


def _arithmetic(file: PythonFile, node: Node) -> str | None:
    operator, (left, right) = operator_of(node), operands_of(node)
    if operator == "/":
        return _TRUNCATED if _INTEGER in _dtypes(file, left) and not is_float(file, right) else None
    if operator == "-" and _MASK in _dtypes(file, right):
        return "comparisons gave uint8 until torch 1.2, and bool cannot be subtracted: use ~mask, or mask.byte()"
    if operator == "+" and _MASK in _dtypes(file, left) & _dtypes(file, right):
        return "comparisons gave uint8 until torch 1.2, and a sum of bool stops at True: use mask.byte() to count"
    return None


def _call(file: PythonFile, call: Node, name: str) -> str | None:
    of_torch = file.means(field(call, "function"), r"torch\..*")
    operands = [*([] if of_torch else [receiver_of(call)]), *arguments_of(call), None, None]
    if name in ("div", "div_"):
        truncated = _INTEGER in _dtypes(file, operands[0]) and not is_float(file, operands[1])
        return _TRUNCATED if truncated and "rounding_mode" not in keywords_of(call) else None
    if name in _TAKE_A_MASK:
        return "a mask must be bool: use mask.bool()" if _BYTES in _dtypes(file, operands[1]) else None
    stated = "align_corners" in keywords_of(call) or len(arguments_of(call)) > (4 if name == "grid_sample" else 2)
    return "align_corners was True up to torch 1.2: pass it" if of_torch and not stated else None


def _dtypes(file: PythonFile, node: Node | None, depth: int = _DEEPEST) -> set[str]:
    """Those that the expression is seen to have, if it is a tensor."""
    if node is None or not depth:
        return set()
    if node.type == "identifier":
        return _of_variable(file, node, depth)
    if found := _of_indices(file, field(node, "value"), text_of(field(node, "subscript"))):
        return found
    if node.type in ("parenthesized_expression", "subscript") or text_of(field(node, "attribute")) == "data":
        return _dtypes(file, parts(node)[0], depth - 1)
    if node.type == "comparison_operator":
        return set() if re.search(r"\b(is|in)\b", text_of(node)) else {_MASK}
    if node.type in ("binary_operator", "augmented_assignment") and operator_of(node) != "/":
        left, right = operands_of(node)
        kept = {_INTEGER, _MASK, _BYTES} if operator_of(node) in ("&", "|") else {_INTEGER}
        return set() if is_float(file, right) else _dtypes(file, left, depth - 1) & kept
    return _of_call(file, node, depth) if node.type == "call" else set()


def _of_variable(file: PythonFile, name: Node, depth: int) -> set[str]:
    """By the last value that it was given above."""
    earlier = [one for one in file.bindings(name) if (binder_of(one) or name).end_byte <= name.start_byte]
    binder = binder_of(earlier[-1]) if earlier else None
    if kind(binder) != "assignment":
        return _dtypes(file, binder, depth - 1)
    if earlier[-1].parent == binder:
        return _dtypes(file, field(binder, "right"), depth - 1)
    return _of_indices(file, field(binder, "right"), str(parts(earlier[-1].parent).index(earlier[-1])))


def _of_call(file: PythonFile, call: Node, depth: int) -> set[str]:
    method = method_of(call)
    if file.means(field(call, "function"), r"numpy\..*"):
        return set()
    if found := re.search(r"dtype=torch\.(?:(uint8)|long|int)", text_of(field(call, "arguments"))):
        return {_BYTES if found[1] else _INTEGER}
    if method == "sum":
        return {_INTEGER} if _dtypes(file, receiver_of(call), depth - 1) else set()
    if _KEEP_THE_TYPE.fullmatch(method):
        return _dtypes(file, receiver_of(call), depth - 1)
    return {_GIVES[method]} if method in _GIVES else set()


def _of_indices(file: PythonFile, call: Node | None, place: str) -> set[str]:
    indices = method_of(call) in _WITH_INDICES and place == "1"
    return {_INTEGER} if indices and not file.means(field(call, "function"), r"numpy\..*") else set()
