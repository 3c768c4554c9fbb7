"""Methods of at::Tensor that changed, and the dispatch macros."""

import re
from collections.abc import Collection, Iterable

from cudawhy.porting import manual_tasks
from cudawhy.porting.c_file import CFile, Token, spelled

_ACCESS = (".", "->")
_ITEMS = {
    "toCByte": "uint8_t",
    "toCChar": "int8_t",
    "toCShort": "int16_t",
    "toCInt": "int",
    "toCLong": "int64_t",
    "toCFloat": "float",
    "toCDouble": "double",
}
_NAMESPACES = ("at::", "torch::")
_BY_SIZES = ("zeros", "ones", "empty", "rand", "randn")
_FACTORIES = (*_BY_SIZES, "tensor", "arange", "full", "tensorFromBlob")
# What .type() still offers, from ATen/core/DeprecatedTypeProperties.h.
_LEFT_OF_TYPE = re.compile(
    r"backend|copy|cpu|cuda|device_type|hip|id|is_cuda|is_sparse(_csr)?|layout|options|scalarType|typeMeta"
    r"|to(Backend|ScalarType|String)|unsafe\w+"
)
_TENSOR = re.compile(r"\b(?:Tensor|Variable)\b[\s&*]*(\w+)|\bauto[\s&]+(\w+)\s*=\s*(?:at|torch)::")
_DISPATCH = "AT_DISPATCH_"


def dispatch_wrappers(files: Iterable[CFile]) -> set[str]:
    """The project's macros that hand an argument straight to a dispatch macro."""
    names = set()
    for file in files:
        for place, token in enumerate(file.tokens):
            if token.macro is None or not token.text.startswith(_DISPATCH):
                continue
            inner, outer = file.call_at(place), file.call_at(token.macro)
            passed = set(map(spelled, inner.arguments[:-2] or inner.arguments[:1])) if inner else set()
            if outer and passed & {*map(spelled, outer.arguments), "__VA_ARGS__"}:
                names.add(outer.name.text)
    return names


def port_tensors(file: CFile, defined: Collection[str], wrappers: Collection[str]) -> None:
    source = file.source
    for place, token in enumerate(file.tokens):
        name, before = token.text, file.text_at(place - 1)
        if name in wrappers or (name.startswith(_DISPATCH) and name not in defined):
            _dispatch(file, place)
        elif name == "data" and before in (*_ACCESS, "template") and "data<" not in defined:
            if _has_type_argument(file, place):
                source.replace(token.start, token.end, "data_ptr", ".data<T>() becomes .data_ptr<T>()")
        elif name in _ITEMS and before in _ACCESS and file.text_at(place + 1, 2) == "()":
            new = f"item<{_ITEMS[name]}>"
            source.replace(token.start, token.end, f"template {new}", f".{name}() becomes .{new}()")
        elif not _factory(file, place) and _uses_type_object(file, place) and not source.is_edited(token.start):
            source.leave(manual_tasks.TYPE_OBJECT, token.start)


def _has_type_argument(file: CFile, place: int) -> bool:
    """`a.data < b` is a comparison."""
    depth = 0
    for after, token in enumerate(file.tokens[place + 1 : place + 40], place + 2):
        depth += (token.text == "<") - (token.text == ">")
        if token.text in (";", "{", "&", "|", "?"):
            break
        if depth <= 0:
            return token.text == ">" and file.text_at(after, 2) == "()"
    return False


def _ends_in_type(tokens: list[Token]) -> bool:
    return spelled(tokens[-4:]) in (".type()", "->type()")


def _dispatch(file: CFile, place: int) -> None:
    call = file.call_at(place)
    for argument in call.arguments if call else ():
        if spelled(argument[:2]).startswith(("[", "([")):
            break  # the lambda, whose own commas split it
        while argument and (argument[0].text, argument[-1].text) == ("(", ")") and _ends_in_type(argument[1:-1]):
            argument = argument[1:-1]
        if _ends_in_type(argument):
            word = argument[-3]
            file.source.replace(word.start, word.end, "scalar_type", ".type() in a dispatch becomes .scalar_type()")
        elif len(argument) == 1 and _holds_a_type(file, argument[0].text, place):
            file.source.insert(argument[0].end, ".scalarType()", "a dispatch takes the scalar type of a .type()")


def _holds_a_type(file: CFile, name: str, place: int) -> bool:
    """By the last value that it was given."""
    given = next((at for at in range(place, 0, -1) if file.text_at(at, 2) == f"{name}="), None)
    end = given and next((at for at in range(given, place) if file.text_at(at) == ";"), None)
    return bool(end and _ends_in_type(file.tokens[given:end]))


def _factory(file: CFile, place: int) -> bool:
    """at::zeros(type, sizes) is now at::zeros(sizes, options)."""
    named = file.tokens[place].text in _BY_SIZES and file.text_at(place - 2, 2) in _NAMESPACES
    call, text = file.call_at(place) if named else None, file.source.text
    if not call or len(call.arguments) != 2:
        return False
    old, sizes = call.arguments
    if _ends_in_type(old):
        options = f"{text[old[0].start : old[-3].start]}options()"
    elif found := re.fullmatch(r"(?:at|torch)::(CPU|CUDA)\(([\w:]+)\)", spelled(old)):
        options = f"at::device(at::k{found[1]}).dtype({found[2]})"
    else:
        return False
    if not sizes or text[old[-1].end : sizes[0].start].strip() != ",":
        return False
    file.source.replace(old[0].start, sizes[0].start, "", f"{call.name.text} takes its sizes first, and then options")
    file.source.insert(sizes[-1].end, f", {options}")
    return True


def _uses_type_object(file: CFile, place: int) -> bool:
    name = file.tokens[place].text
    if file.tokens[place - 1].text == "." and file.text_at(place - 5, 4) in (".type()", "->type()"):
        return name in _FACTORIES or (not _LEFT_OF_TYPE.fullmatch(name) and is_on_a_tensor(file, place))
    if name not in ("Type", "CPU", "CUDA", *_FACTORIES):
        return False
    qualified = file.text_at(place - 2, 2) in _NAMESPACES
    if name == "Type":
        return qualified
    call = file.call_at(place)
    if call and name in _FACTORIES:
        return qualified and len(call.arguments) > 1 and _ends_in_type(call.arguments[0])
    if not (call and qualified):
        return False
    # As a later argument, it still converts to the options that a function takes.
    return file.text_at(place - 3) != "," or file.source.text[call.close.end :].lstrip().startswith(".")


def is_on_a_tensor(file: CFile, place: int) -> bool:
    """Whether the file declares the x of x.f(a).g as a tensor. `place` is that of the g."""
    while file.text_at(place - 1) in _ACCESS:
        place, depth = place - 2, 0
        while place > 0 and (depth or file.text_at(place) in (")", "]")):
            depth += (file.text_at(place) in (")", "]")) - (file.text_at(place) in ("(", "["))
            place -= 1
    return any(file.text_at(place) == (declared or deduced) for declared, deduced in _TENSOR.findall(file.source.text))
