"""Reads a pickle of plain data. Any opcode that could import, call or build an object is refused unread."""

import pickle
import pickletools
from typing import Any

_VALUES = "NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT BINUNICODE SHORT_BINUNICODE"
_CONTAINERS = "EMPTY_LIST APPEND APPENDS EMPTY_DICT SETITEM SETITEMS EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3"
_STRUCTURE = "PROTO FRAME STOP MARK MEMOIZE BINPUT LONG_BINPUT BINGET LONG_BINGET"
_PLAIN = frozenset(f"{_VALUES} {_CONTAINERS} {_STRUCTURE}".split())
_MEMO_SLOTS = 1 << 22  # the unpickler's table grows to the highest slot that is named
_DAMAGE = (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, OverflowError, RecursionError)


def plain_data(data: bytes) -> Any:
    """Raises `ValueError` for a pickle that is damaged, or holds more than numbers, strings and containers."""
    try:
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name not in _PLAIN or (opcode.name == "LONG_BINPUT" and (argument or 0) >= _MEMO_SLOTS):
                break
        else:
            return pickle.loads(data)
    except (*_DAMAGE, LookupError) as error:
        raise ValueError(f"it is cut short or damaged ({error})") from None
    raise ValueError("it holds more than plain data, and loading it could run code")
