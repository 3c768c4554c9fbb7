"""What can be proved about the value of a Python expression, from its own file. False means "not proved"."""

import re
from collections.abc import Callable

from cudawhy.porting.python_file import PythonFile, arguments_of, owner_of
from cudawhy.porting.python_scopes import binder_of
from cudawhy.porting.syntax import Node, field, inside, kind, parts, text_of

_DEEPEST = 20
_KEEP_INTEGERS = ("+", "-", "*", "/", "//", "%", "<<", ">>", "&", "|", "^")
_ARITHMETIC = ("+", "-", "*", "/", "//", "**")
_FLOAT_NAMES = r"(math|numpy)\.(pi|e|inf)"
_FLOAT_FUNCTIONS = (
    r"math\.(?!factorial|trunc|is)\w+|time\.(time|clock)|random\.(random|uniform|gauss)|numpy\.float\d*"
    r"|(numpy|torch)\.(sqrt|exp|log|log2|log10|(arc)?(sin|cos|tan)|mean|std|var|median|linalg\.norm)"
)
_FLOAT_METHODS = ("float", "double", "half", "mean", "std", "sqrt", "exp", "log", "norm", "total_seconds")
_DICT_TYPES = r"collections\.(OrderedDict|defaultdict|Counter)"


def method_of(call: Node | None) -> str:
    return text_of(field(field(call, "function"), "attribute")) if kind(call) == "call" else ""


def receiver_of(call: Node | None) -> Node | None:
    return field(field(call, "function"), "object")


def operator_of(node: Node | None) -> str:
    """`+` for `+=` too."""
    return text_of(field(node, "operator")).removesuffix("=")


def operands_of(node: Node) -> list[Node | None]:
    return [field(node, "left"), field(node, "right")]


def calls_builtin(file: PythonFile, call: Node | None, *names: str) -> bool:
    function = field(call, "function")
    return bool(function and text_of(function) in names and file.is_unbound(text_of(function), function))


def values_of(file: PythonFile, name: Node) -> list[Node | None]:
    """All that a variable is given. An `a += b` is given whole, as is a loop, and None cannot be seen."""
    bindings = file.bindings(name)
    if not bindings or _is_open_to_others(file, name):
        return [None]
    return [_value_at(one) for one in bindings]


def _is_open_to_others(file: PythonFile, name: Node) -> bool:
    if kind(file.variables(file.text(name)).home(name)) not in ("module", "class_definition"):
        return False
    assigned = any(not one.startswith("self.") for one in file.project.assigned(text_of(name)))
    return assigned or any(one.bound == "*" for one in file.imports) or "globals()" in file.source.text


def _value_at(target: Node) -> Node | None:
    binder = binder_of(target)
    if binder is None or binder != target.parent:
        return None
    if binder.type == "assignment":
        while kind(value := field(binder, "right")) == "assignment":
            binder = value
        return value
    return binder if binder.type in ("augmented_assignment", "for_statement", "for_in_clause") else None


class Proof:
    """Follows variables and brackets to the expressions that `step` can judge."""

    def __init__(self, file: PythonFile, step: Callable[["Proof", Node], bool]) -> None:
        self.file, self._step = file, step
        self._open: list[tuple[Node, ...]] = []
        self._refuted: set[tuple[Node, ...]] = set()
        self._steps_left = 2000  # or a chain of variables could take exponential time

    def holds(self, node: Node | None) -> bool:
        self._steps_left -= 1
        if node is None or len(self._open) > _DEEPEST or self._steps_left < 0:
            return False
        if node.type == "parenthesized_expression":
            return self.holds(parts(node)[0])
        if (shown := self._step(self, node)) or node.type != "identifier":
            return shown
        variable = tuple(self.file.bindings(node))
        if variable in self._open or variable in self._refuted:
            return variable in self._open  # by induction, as in n = n + 1
        self._open.append(variable)
        if not (proved := all(map(self.holds, values_of(self.file, node)))):
            self._refuted.add(variable)
        self._open.pop()
        return proved


def is_int(file: PythonFile, node: Node | None) -> bool:
    """In Python 2, whose / keeps integers."""
    return Proof(file, _int).holds(node)


def _int(proof: Proof, node: Node) -> bool:
    if node.type in ("binary_operator", "augmented_assignment"):
        return operator_of(node) in _KEEP_INTEGERS and all(map(proof.holds, operands_of(node)))
    if node.type == "unary_operator":
        return proof.holds(field(node, "argument"))
    if node.type in ("for_statement", "for_in_clause"):
        return calls_builtin(proof.file, field(node, "right"), "range", "xrange")
    return (node.type == "integer" and text_of(node)[-1] not in "jJ") or calls_builtin(proof.file, node, "len", "int")


def is_float(file: PythonFile, node: Node | None) -> bool:
    """A float, or an array or tensor of them."""
    return Proof(file, _float).holds(node)


def _float(proof: Proof, node: Node) -> bool:
    if node.type in ("binary_operator", "augmented_assignment"):
        return operator_of(node) in _ARITHMETIC and any(map(proof.holds, operands_of(node)))
    if node.type in ("unary_operator", "subscript"):
        return proof.holds(parts(node)[0])
    if node.type == "call":
        cast = method_of(node) == "astype" and re.search("float|double", text_of(field(node, "arguments")))
        known = calls_builtin(proof.file, node, "float") or proof.file.means(field(node, "function"), _FLOAT_FUNCTIONS)
        return known or bool(cast) or (method_of(node) in _FLOAT_METHODS and not arguments_of(node))
    return node.type == "float" or (node.type == "attribute" and proof.file.means(node, _FLOAT_NAMES))


def is_dict(file: PythonFile, node: Node | None) -> bool:
    return Proof(file, _dict).holds(node)


def _dict(proof: Proof, node: Node) -> bool:
    file = proof.file
    if node.type == "identifier":
        return [kind(one.parent) for one in file.bindings(node)] == ["dictionary_splat_pattern"]
    if node.type == "call":
        return calls_builtin(file, node, "dict", "vars") or file.means(field(node, "function"), _DICT_TYPES)
    return node.type in ("dictionary", "dictionary_comprehension") or text_of(field(node, "attribute")) == "__dict__"


def mentions_of(file: PythonFile, node: Node) -> list[Node]:
    """Of the same variable, or of the same dotted name in the same function."""
    if node.type == "identifier":
        variables = file.variables(file.text(node))
        return [one for one in variables.mentions if variables.home(one) == variables.home(node)]
    function = inside(node, "function_definition", "lambda")
    owners = (owner_of(one) for one in file.names(text_of(field(node, "attribute"))))
    same = (one for one in owners if one and text_of(one) == text_of(node))
    return [one for one in same if inside(one, "function_definition", "lambda") == function]
