"""Finds tensors in arguments, and describes them."""

from __future__ import annotations

import math
from typing import Any, Iterator

import torch

from .placement import device_of
from .records import Record

INT_MAX = 2**31 - 1


def tensors_in(value: Any) -> Iterator[Any]:
    kind: Any = type(value)  # isinstance would wake lazy proxies
    if issubclass(kind, torch.Tensor):
        yield value
    elif kind is dict or issubclass(kind, (list, tuple)):
        for item in value.values() if kind is dict else value:
            yield from tensors_in(item)


def number(value: float) -> float | str:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def described(name: str, tensor: Any) -> Record:
    return {
        "name": name,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype).replace("torch.", ""),
        "device": device_of(tensor),
    }
