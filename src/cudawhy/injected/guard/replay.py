"""Asks the CPU's own kernel what it makes of a refused call.

Its type of exception differs between releases, and between the paths of one operator, so no table would do.
"""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch

from . import private
from .checks.fault import Fault
from .errors import is_the_programs
from .hooks import Operands, Operator
from .tensors import tensors_in

_LARGEST_REPLAY = 256 << 20  # bytes


class Replay(NamedTuple):
    error: Exception | None  # None: the CPU accepts the call
    for_the_values: bool  # False: good values fail in the same way, so a shape or dtype is at fault


def replay_on_the_cpu(operator: Operator, operands: Operands, reads: tuple[str, ...], fault: Fault) -> Replay:
    usual = Replay(fault.error("a value is out of range"), True)
    size = sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(operands))
    if size > _LARGEST_REPLAY or fault.kind == "offset":  # the CPU may read past its memory for a bad offset
        return usual
    error = _attempt(operator, operands, reads, harmless=False)
    if error is None:
        return Replay(None, True)
    if "not implemented for" in str(error) and fault.values.is_cuda:
        return usual
    control = _attempt(operator, operands, reads, harmless=True) if fault.low <= fault.high else None
    return Replay(error, str(control) != str(error))


def _attempt(operator: Operator, operands: Operands, reads: tuple[str, ...], harmless: bool) -> Exception | None:
    def stand_in(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [stand_in(name, item) for item in value]
        if name == "generator":
            return torch.Generator()  # the program's own random numbers stay as they were
        if not isinstance(value, torch.Tensor):
            return value
        if name not in reads and name != "offsets":
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
        copy = value.detach().to("cpu", copy=True)
        is_mask = name == "indices" and value.dtype in (torch.bool, torch.uint8)
        if harmless and name in reads and not is_mask:
            copy.fill_(0.5 if value.is_floating_point() else 0)
        return copy

    stand_ins = {name: stand_in(name, value) for name, value in operands.items()}
    first = stand_ins.pop(next(iter(stand_ins)))  # which is often called self
    try:
        with warnings.catch_warnings(), private.plain_torch(), private.no_autocast():
            warnings.simplefilter("ignore")
            operator.op(first, **stand_ins)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        if is_the_programs(error):
            raise
        return error.with_traceback(None)
    return None
