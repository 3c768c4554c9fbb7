"""Habits of torch 0.3 that stop a training script: async=, .data[0] and volatile."""

import re

from cudawhy.porting import manual_tasks
from cudawhy.porting.python_file import PythonFile, arguments_of, call_of, keywords_of, owner_of
from cudawhy.porting.python_scopes import binder_of
from cudawhy.porting.python_values import Proof, mentions_of, method_of, receiver_of
from cudawhy.porting.syntax import Node, ancestors, field, inside, kind, parts, text_of

_TAKE_NON_BLOCKING = ("cuda", "to", "copy_", "type")
_REDUCTIONS = ("sum", "mean", "norm", "prod", "max", "min", "std", "var")
_LOSS_FUNCTION = r"torch\.nn\.functional\.(\w+_loss|(binary_)?cross_entropy(_with_logits)?|kl_div)"
_LOSS_MODULE = r"torch\.nn\.(?!Adaptive)\w+Loss"
_OTHER_ARRAYS = r"(numpy|scipy|pandas|xarray|cupy|chainer|dask|sparse)\..*"
_VARIABLE = r"torch\.autograd\.(variable\.)?Variable"
_MAY_NOT_REDUCE = {"reduce", "reduction"}


def port_training(file: PythonFile) -> None:
    for name in file.names("async"):
        _async(file, name)
    for name in file.names("volatile"):
        _volatile(file, name)
    for name in file.nodes(r"(?<=\.)data(?=\s*\[\s*0\s*\])"):
        if name.type == "identifier":
            _first_element(file, name)


def _call_with_keyword(name: Node) -> Node | None:
    is_keyword = kind(name.parent) == "keyword_argument" and field(name.parent, "name") == name
    return inside(name, "call") if is_keyword else None


def _async(file: PythonFile, name: Node) -> None:
    method = method_of(_call_with_keyword(name))
    own = method and any(re.search(r"\basync\b", text_of(one)) for one in file.project.definitions(method))
    if method in _TAKE_NON_BLOCKING and not own:
        file.replace(name, "non_blocking", "async= becomes non_blocking=")
    else:
        file.source.leave(manual_tasks.ASYNC_NAME, name.start_byte)


def _volatile(file: PythonFile, name: Node) -> None:
    call, argument = _call_with_keyword(name), name.parent
    if call and argument and text_of(field(call, "function")).rpartition(".")[2] == "Variable":
        if text_of(field(argument, "value")) != "False":
            file.source.leave(manual_tasks.VOLATILE, name.start_byte)
        elif file.means(field(call, "function"), _VARIABLE):
            file.remove_items([argument], "volatile=False goes: it was the default")
    elif (owner := owner_of(name)) and field(owner.parent, "left") == owner and file.imports_from("torch"):
        value = text_of(field(owner.parent, "right"))
        if text_of(field(owner, "object")) != "self" and value != "False":
            file.source.leave(manual_tasks.VOLATILE, name.start_byte)


def _first_element(file: PythonFile, name: Node) -> None:
    data = owner_of(name)
    element, tensor = data.parent if data else None, field(data, "object")
    if not (element and tensor and element.type == "subscript") or text_of(tensor) == "self":
        return
    use = element.parent
    if binder_of(element) or (kind(use) == "subscript" and field(use, "value") == element) or kind(use) == "attribute":
        return  # only a tensor with dimensions was ever used so
    if Proof(file, _has_one_element).holds(tensor):
        file.source.replace(name.start_byte, element.end_byte, "item()", ".data[0] of a scalar becomes .item()")
    elif file.imports_from("torch") or "loss" in text_of(tensor).lower():
        file.source.leave(manual_tasks.FIRST_ELEMENT, name.start_byte)


def _has_one_element(proof: Proof, node: Node) -> bool:
    if node.type in ("binary_operator", "unary_operator", "augmented_assignment"):
        return all(map(proof.holds, parts(node)))
    if node.type == "call":
        return _reduces(proof, node)
    if node.type in ("identifier", "attribute"):
        return _starts_backward(proof.file, node)
    return node.type in ("integer", "float")


def _reduces(proof: Proof, call: Node) -> bool:
    file, function, arguments = proof.file, field(call, "function"), arguments_of(call)
    if file.means(function, rf"torch\.({'|'.join(_REDUCTIONS)})"):
        return len(arguments) == 1 and not arguments[0].type.endswith("_splat")
    if method_of(call) in _REDUCTIONS and not arguments:
        return _is_of_torch(file, call)
    if method_of(call) in ("cpu", "cuda", "float", "double", "detach") and not arguments:
        return _is_of_torch(file, call) and proof.holds(receiver_of(call))
    if file.means(function, _LOSS_FUNCTION):
        return _by_default(call, 3)
    changed = any(file.project.assigned(option) - {f"self.{option}"} for option in _MAY_NOT_REDUCE)
    return not changed and Proof(file, _is_loss_module).holds(function)


def _is_of_torch(file: PythonFile, call: Node) -> bool:
    """Unless the project has a type of its own with both this method and .data, or another library made the value."""
    owners = (inside(one, "class_definition") for one in file.project.definitions(method_of(call)))
    own = any(re.search(r"self\.data\s*=|def data\b", text_of(owner)) for owner in owners)
    return not own and not Proof(file, _is_from_another_library).holds(receiver_of(call))


def _is_from_another_library(proof: Proof, node: Node) -> bool:
    return proof.file.means(field(node, "function"), _OTHER_ARRAYS)


def _is_loss_module(proof: Proof, node: Node) -> bool:
    if method_of(node) in ("cuda", "to"):
        return proof.holds(receiver_of(node))
    return proof.file.means(field(node, "function"), _LOSS_MODULE) and _by_default(node, 1)


def _by_default(call: Node, most_positional: int) -> bool:
    arguments, keywords = arguments_of(call), keywords_of(call)
    spread = any(one.type.endswith("_splat") for one in arguments)
    return not spread and not keywords.keys() & _MAY_NOT_REDUCE and len(arguments) - len(keywords) <= most_positional


def _starts_backward(file: PythonFile, node: Node) -> bool:
    """backward() with no gradient takes only a tensor of one element. It must be called on this very value."""
    mentions = mentions_of(file, node)
    bindings = [one.start_byte for one in mentions if binder_of(one)]
    for use in mentions:
        call = call_of(use.parent)
        if not call or method_of(call) != "backward" or not _is_of_torch(file, call):
            continue
        plain = len(arguments_of(call)) == len(keywords_of(call).keys() - {"gradient"})
        always = kind(call.parent) == "expression_statement" and inside(call, "block", "module") in [*ancestors(node)]
        if plain and always and len(bindings) < 2 and all(at < min(use.start_byte, node.start_byte) for at in bindings):
            return True
    return False
