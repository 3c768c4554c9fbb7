"""Probabilities and rates that are sampled from."""

from __future__ import annotations

import math

import torch

from ..hooks import Operands
from .fault import Fault, Look, checks


@checks("multinomial", reads="self")
def category_weights(operands: Operands, look: Look) -> Fault | None:
    weights = operands["self"]
    if not (weights.is_floating_point() and weights.dim() in (1, 2) and weights.numel()):
        return None
    largest = weights.amax(-1)
    span, (poorest, _) = look.extremes(weights, largest)
    fault = look.outside("weight", "self", weights, span, 0, torch.finfo(weights.dtype).max)
    return fault or (None if poorest > 0 else Fault("zero-row", "self", largest, largest == 0, 0, math.inf))


@checks("bernoulli bernoulli_", reads="self p")
def chances(operands: Operands, look: Look) -> Fault | None:
    name = "p" if "p" in operands else "self"
    given = operands[name]
    if not (isinstance(given, torch.Tensor) and given.is_floating_point() and operands["self"].numel()):
        return None
    if look.on_gpu and given.dtype == torch.float64 and operands["self"].dtype != torch.float64:
        given = given.float()  # as CUDA does first, which rounds 1 + 1e-12 to 1
    return look.within("chance", name, given, 0, 1)


@checks("poisson", reads="self")
def rates(operands: Operands, look: Look) -> Fault | None:
    given = operands["self"]
    return look.within("rate", "self", given, 0, math.inf) if given.is_floating_point() else None
