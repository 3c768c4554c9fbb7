"""Lines that are valid in both Pythons, and may mean something else in each.

The tests run examples in Python 2.7 and in Python 3.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from cudawhy.porting.python_file import PythonFile, arguments_of, call_of, keywords_of, owner_of
from cudawhy.porting.python_scopes import binder_of, is_variable, scopes_of
from cudawhy.porting.python_values import (
    calls_builtin,
    is_dict,
    is_float,
    is_int,
    method_of,
    operands_of,
    receiver_of,
    values_of,
)
from cudawhy.porting.syntax import Node, field, inside, kind, parts, text_of, walk


class Difference(NamedTuple):
    node: Node
    remark: str
    mend: Callable[[], None] | None = None  # makes the edit that keeps Python 2's value, if there is one


_BYTES = "str was bytes"
_BUILTINS = {
    "round": "round took a half away from zero, and gave a float",
    "input": "input evaluated what was typed",
    "hash": "the hash of a str was the same in every run",
    "exec": "exec could set local variables",
    "bytes": _BYTES,
    "bytearray": _BYTES,
    "chr": _BYTES,
}
_LIBRARY = {
    r"math\.(floor|ceil)": "it gave a float",
    r"random\.seed|random\.Random": "the same seed gave other integers, samples and shuffles",
    r"c?[Pp]ickle\.(load|dump)s?": "a pickle needs a binary file, and one from Python 2 needs encoding='latin1'",
    r"(struct|hashlib|base64|binascii|zlib|socket)\.\w+|subprocess\.(check_output|Popen)|os\.(read|urandom)": _BYTES,
    r"(gzip|bz2|zipfile|tarfile|lmdb)\.\w+|tempfile\.\w*TemporaryFile": _BYTES,
}
_METHODS = {
    **dict.fromkeys(("encode", "decode", "tostring", "tobytes"), _BYTES),
    "next": "an iterator's next() is now next(iterator)",
}
_SPECIAL = {
    "__cmp__": "__eq__ and __lt__",
    "__nonzero__": "__bool__",
    "__div__": "__truediv__",
    "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__",
    "__getslice__": "__getitem__",
    "__setslice__": "__setitem__",
    "__unicode__": "__str__",
    "__metaclass__": "metaclass= among the bases",
}
_BINARY_MODE = re.compile(r"""["'][rwa+]+b\+?["']$""")
_LAZY = ("map", "filter", "zip", "range")
_VIEWS = ("keys", "values", "items")
_READ_ALL = ("list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max")
_CHANGES = r"(?:\[.*\]\s*=[^=]|\.(?:append|extend|insert|remove|pop\w*|clear|update|setdefault|sort|reverse)\()"


def differences(file: PythonFile) -> Iterator[Difference]:
    for find in (_divisions, _lists, _calls, _strings, _special_names, _orderings, _leaks, _relative_imports):
        yield from find(file)


def _divisions(file: PythonFile) -> Iterator[Difference]:
    for sign in () if file.has_future("division") else file.nodes(r"/=?"):
        if sign.type not in ("/", "/=") or not sign.parent or field(sign.parent, "operator") != sign:
            continue
        operands = operands_of(sign.parent)
        if all(is_int(file, one) for one in operands):
            mend = partial(file.replace, sign, f"/{sign.type}", "/ between integers becomes //")
            yield Difference(sign, "/ rounded down: use //", mend)
        elif not any(is_float(file, one) for one in operands):
            yield Difference(sign, "/ rounded down between integers")


def _lists(file: PythonFile) -> Iterator[Difference]:
    for name in file.names(*_LAZY, *_VIEWS):
        word, call = text_of(name), call_of(owner_of(name) or name)
        arguments = arguments_of(call)
        if not call or not (calls_builtin(file, call, *_LAZY) or (method_of(call) in _VIEWS and not arguments)):
            continue
        if word == "map" and (len(arguments) != 2 or arguments[0].type == "none" or "splat" in arguments[1].type):
            yield Difference(name, "map padded the shorter list with None, and took None as a function")
        elif _is_read_once(file, call, word):
            continue
        elif word == "filter":
            yield Difference(name, "filter gave a list, or a str or tuple for one")
        elif word in _LAZY or is_dict(file, receiver_of(call)):
            yield Difference(name, f"{word} gave a list", partial(_as_list, file, call, word))
        else:
            yield Difference(name, f"a dict's {word} gave a list")


def _as_list(file: PythonFile, call: Node, word: str) -> None:
    file.source.insert(call.start_byte, f"{file.builtin('list', call)}(", f"{word} gives a list, as it did")
    file.source.replace(call.end_byte - 1, call.end_byte, "))")


def _is_read_once(file: PythonFile, value: Node, word: str) -> bool:
    """Then it does not matter whether it is a list."""
    use = value.parent
    if use and use.type in ("for_statement", "for_in_clause") and field(use, "right") == value:
        body, names = text_of(field(use, "body")), "|".join(map(text_of, walk(value, "identifier")))
        changed = re.search(rf"\b(?:{names}){_CHANGES}|\bdel\b.*\b(?:{names})\[", body)
        return word == "range" or not (changed or (body and word in ("map", "filter")))  # they call as the loop goes
    if use and use.type == "argument_list" and (call := use.parent):
        return _call_reads_once(file, call, word)
    unpacked = kind(use) == "assignment" and kind(field(use, "left")) in ("pattern_list", "tuple_pattern")
    searched = use is not None and kind(value.prev_sibling) in ("in", "not in") and use.type == "comparison_operator"
    return (unpacked and kind(use and use.parent) != "assignment") or searched or kind(use) == "list_splat"


def _call_reads_once(file: PythonFile, call: Node, word: str) -> bool:
    if calls_builtin(file, call, "enumerate", "zip"):
        return _is_read_once(file, call, word)
    sized = word not in ("map", "filter", "zip") and calls_builtin(file, call, "len")
    of_range = word == "range" and calls_builtin(file, call, "reversed", "map", "filter")
    reads_all = len(arguments_of(call)) - len(keywords_of(call)) == 1 and calls_builtin(file, call, *_READ_ALL)
    return sized or of_range or reads_all or method_of(call) in ("join", "extend")


def _calls(file: PythonFile) -> Iterator[Difference]:
    for call in walk(file.tree, "call"):
        function, arguments = field(call, "function"), arguments_of(call)
        name, method = text_of(function), method_of(call)
        if calls_builtin(file, call, *_BUILTINS):
            yield Difference(call, _BUILTINS[name])
        elif method in _METHODS and not (method == "next" and arguments):
            yield Difference(call, _METHODS[method])
        elif calls_builtin(file, call, "open") and any(_BINARY_MODE.search(text_of(one)) for one in arguments):
            yield Difference(call, f"{_BYTES}: a binary file no longer gives or takes str")
        elif (method == "sort" or name == "sorted") and _takes_cmp(call, method):
            yield Difference(call, "a comparison function is now key=functools.cmp_to_key(...)")
        elif not calls_builtin(file, call.parent and call.parent.parent, "int"):
            yield from (Difference(call, why) for pattern, why in _LIBRARY.items() if file.means(function, pattern))


def _takes_cmp(call: Node, method: str) -> bool:
    positional = [one for one in arguments_of(call) if one.type != "keyword_argument"]
    given = kind(next(iter(positional), None)) == "lambda" if method else len(positional) > 1
    return given or "cmp" in keywords_of(call)


def _strings(file: PythonFile) -> Iterator[Difference]:
    plain = not file.has_future("unicode_literals")
    for node in file.nodes(r"[^\x00-\x7f]+|\\x[89a-fA-F]\w|\\[23][0-7]{2}|\\[uUN]|\b[bB][rR]?['\"]"):
        string = inside(node, "string")
        if not string or kind(string.parent) in ("expression_statement", "print_statement"):
            continue
        prefix = text_of(parts(string)[0]).lower()
        escaped_in_raw = "r" in prefix and file.text(string).isascii()
        if "b" in prefix or (plain and "u" not in prefix and not escaped_in_raw):
            yield Difference(string, f"{_BYTES}, so this has another length or compares differently")


def _special_names(file: PythonFile) -> Iterator[Difference]:
    for name in file.names(*_SPECIAL, "next", "__eq__"):
        word, holder = text_of(name), scopes_of(name)[0]
        if not binder_of(name) or not (holder.type == "class_definition" or word == "__metaclass__"):
            continue
        members = set(re.findall(r"\b__\w+__\b", text_of(holder)))
        if word in _SPECIAL and _SPECIAL[word] not in members:
            yield Difference(name, f"{word} is now ignored: use {_SPECIAL[word]}")
        elif word == "next" and "__iter__" in members and "__next__" not in members:
            yield Difference(name, "next is now ignored: use __next__")
        elif word == "__eq__" and not {"__hash__", "__ne__"} <= members:
            yield Difference(name, "__eq__ now changes != and takes the hash away")


def _orderings(file: PythonFile) -> Iterator[Difference]:
    may_be_none = {"None", *re.findall(r"(\w+) *= *None\b", file.source.text)}
    for sign in file.nodes(r"[<>]=?|\b(?:min|max)\b"):
        compared = parts(sign.parent) if kind(sign.parent) == "comparison_operator" else arguments_of(call_of(sign))
        for one in (one for one in compared if text_of(one) in may_be_none):
            values = values_of(file, one) if one.type == "identifier" else [one]
            tested = re.search(rf"\b{re.escape(text_of(one))} +(is|[=!]=) ", file.source.text)
            if any(kind(value) == "none" for value in values) and not tested:
                yield Difference(sign, "None was less than every number")


def _leaks(file: PythonFile) -> Iterator[Difference]:
    """The variable of a list comprehension outlived it."""
    for clause in walk(file.tree, "for_in_clause"):
        whole, targets = clause.parent, field(clause, "left")
        if not (whole and targets and whole.type == "list_comprehension"):
            continue
        scope = scopes_of(whole)[0]
        for name in filter(is_variable, walk(targets, "identifier")):
            variables = file.variables(file.text(name))
            later = (one for one in variables.mentions if whole.end_byte <= one.start_byte < scope.end_byte)
            after = next((one for one in later if variables.home(one) in scopes_of(whole)), None)
            if after and kind(binder_of(after)) in ("", "augmented_assignment"):
                yield Difference(after, f"{file.text(name)} was the last value of the list comprehension above")


def _relative_imports(file: PythonFile) -> Iterator[Difference]:
    for one in file.imports:
        if file.project.sibling(file, one):
            yield Difference(one.node, "this imported the module beside the file: use `from .`")
