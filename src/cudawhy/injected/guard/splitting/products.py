"""Matrix products in pieces."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..hooks import Operands

# The two factors of each, and their numbers of dimensions.
FACTORS = {
    "mm": ("self", "mat2", 2, 2),
    "bmm": ("self", "mat2", 3, 3),
    "mv": ("self", "vec", 2, 1),
    "dot": ("self", "tensor", 1, 1),
    "addmm": ("mat1", "mat2", 2, 2),
    "addmm_": ("mat1", "mat2", 2, 2),
    "baddbmm": ("batch1", "batch2", 3, 3),
    "baddbmm_": ("batch1", "batch2", 3, 3),
    "addmv": ("mat", "vec", 2, 1),
    "addmv_": ("mat", "vec", 2, 1),
}


def large_call(name: str, operands: Operands, limit: int) -> Product | None:
    """None also where the operands do not fit, which is for torch to say."""
    left_name, right_name, *dims = FACTORS[name]
    left, right = operands[left_name], operands[right_name]
    if [left.dim(), right.dim()] != dims or "out_dtype" in operands or not (left.numel() and right.numel()):
        return None
    product = Product(name, operands, limit)
    if max(left.numel(), right.numel(), math.prod(product.result_shape()), *left.stride(), *right.stride()) <= limit:
        return None
    fits = left.shape[-1] == right.shape[-2 if right.dim() > 1 else 0] and left.shape[:-2] == right.shape[:-2]
    return product if fits and (left.dtype, left.device) == (right.dtype, right.device) else None


def wide(dtype: Any) -> Any:
    """Partial sums are kept as the kernels keep them."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


class Product:
    def __init__(self, name: str, operands: Operands, limit: int) -> None:
        self._name, self._operands, self._limit = name, operands, limit
        self.factors = [operands[factor] for factor in FACTORS[name][:2]]

    def result_shape(self) -> list[int]:
        left, right = self.factors
        return [*left.shape[:-1], *(right.shape[-1:] if right.dim() > 1 else ())]

    def is_risky(self) -> bool:
        return True

    def in_pieces(self) -> Any:
        left, right = self.factors
        result = left.new_empty(self.result_shape())
        left, right = left[(None,) * (3 - left.dim())], right[None, :, None] if right.dim() == 1 else right
        right = right[(None,) * (3 - right.dim())]
        self._fill(result.view(len(left), left.shape[1], right.shape[2]), left, right)
        if "beta" in self._operands:
            alpha, beta = self._operands["alpha"], self._operands["beta"]
            result = result if alpha == 1 else result.mul_(alpha)
            result = result if beta == 0 else result.add_(self._operands["self"], alpha=beta)
        out = self._operands["self"] if self._name.endswith("_") else self._operands.get("out")
        return result if out is None else out.resize_(result.shape).copy_(result)

    def _fill(self, result: Any, left: Any, right: Any) -> None:
        """All three are [batch, rows, columns]. The summed dimension is cut last, as that alone changes rounding."""
        batch, rows, columns = result.shape
        depth, limit = left.shape[2], self._limit
        if max(left.numel(), right.numel(), result.numel()) <= limit:
            result.copy_(torch.bmm(self._compact(left), self._compact(right)))
        elif batch > 1:
            for pieces in zip(result.chunk(2), left.chunk(2), right.chunk(2)):
                self._fill(*pieces)
        elif depth > limit:
            # Widening makes a copy, so these pieces are far below the limit.
            dtype = wide(result.dtype)
            step = limit if dtype == result.dtype else max(limit // 16 // max(rows, columns), 1)
            total = torch.zeros_like(result, dtype=dtype)
            part = torch.empty_like(total)
            for some_left, some_right in zip(left.split(step, 2), right.split(step, 1)):
                self._fill(part, some_left.to(dtype), some_right.to(dtype))
                total += part
            result.copy_(total)
        elif rows >= columns:
            for some_result, some_left in zip(result.chunk(2, 1), left.chunk(2, 1)):
                self._fill(some_result, some_left, right)
        else:
            for some_result, some_right in zip(result.chunk(2, 2), right.chunk(2, 2)):
                self._fill(some_result, left, some_right)

    def _compact(self, piece: Any) -> Any:
        """A piece keeps the strides of the whole, and cuBLAS counts those with 32 bits too."""
        reach = sum((size - 1) * stride for size, stride in zip(piece.shape, piece.stride()))
        if max(reach, *piece.stride()[1:]) <= self._limit:
            return piece
        return piece.clone(memory_format=torch.contiguous_format)
