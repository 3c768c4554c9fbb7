"""Ids for embeddings, and indices of every kind."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..hooks import Operands
from .fault import INDEX_TYPES, Fault, Look, checks

_MASK_TYPES = (torch.bool, torch.uint8)


@checks("embedding", reads="indices")
def embedding_ids(operands: Operands, look: Look) -> Fault | None:
    table, ids = operands["weight"], operands["indices"]
    if ids.dtype not in INDEX_TYPES or table.dim() != 2 or (look.on_gpu and not table.shape[1]):
        return None
    return look.within("id", "indices", ids, 0, table.shape[0] - 1, error=IndexError)


@checks("embedding_renorm_", reads="indices")
def renormed_ids(operands: Operands, look: Look) -> Fault | None:
    table, ids = operands["self"], operands["indices"]
    if ids.dtype not in INDEX_TYPES or table.dim() != 2:
        return None
    return look.within("id", "indices", ids, -table.shape[0], table.shape[0] - 1, error=IndexError)


@checks("_embedding_bag _embedding_bag_forward_only", reads="indices")
def bagged_ids(operands: Operands, look: Look) -> Fault | None:
    table, ids, offsets = operands["weight"], operands["indices"], operands["offsets"]
    if ids.dtype not in INDEX_TYPES or offsets.dtype not in INDEX_TYPES or table.dim() != 2 or offsets.dim() != 1:
        return None
    starts = offsets[:-1] if operands["include_last_offset"] else offsets
    if not look.on_gpu:  # the CPU checks offsets before it starts
        return look.within("id", "indices", ids, 0, table.shape[0] - 1)
    if not (starts.numel() and ids.numel() and table.shape[1]):
        return None
    # CUDA takes the first offset for 0, and ends the last bag with the ids.
    bounds = torch.cat([starts.new_zeros(1), starts[1:], starts.new_full((1,), ids.numel())])
    span, (shortest, _) = look.extremes(ids, bounds.diff())
    if shortest < 0:
        bad = (bounds[:-1] > ids.numel()) | (bounds[:-1] < bounds.cummax(0).values[:-1])
        return Fault("offset", "offsets", starts, bad, 0, ids.numel(), gpu_insists=True)
    return look.outside("id", "indices", ids, span, 0, table.shape[0] - 1, gpu_insists=True)


@checks("index index_put index_put_ _index_put_impl_", reads="indices")
def advanced_indices(operands: Operands, look: Look) -> Fault | None:
    source = operands["self"]
    dim, integers, masks, whole = 0, [], [], list(source.shape)
    for position, index in enumerate(operands["indices"]):
        if index is not None and index.dtype in _MASK_TYPES:
            masks.append(index)
            whole[dim : dim + index.dim()] = [1] * index.dim()
            dim += index.dim()
            continue
        if index is not None:
            if index.dtype not in INDEX_TYPES or not index.numel() or dim >= source.dim():
                return None
            integers.append((position, dim, index))
            whole[dim] = 1
        dim += 1
    if not integers:
        return None
    # With nothing to copy no index is read, but CUDA's sorting way of adding checks them first.
    sorts = look.on_gpu and bool(operands.get("accumulate")) and not operands.get("unsafe")
    for (position, dim, index), span in zip(integers, look.extremes(*(index for _, _, index in integers))):
        size = source.shape[dim]
        fault = look.outside("index", f"indices.{position}", index, span, -size, size - 1, error=IndexError, dim=dim)
        if fault and all(mask.any() for mask in masks) and (sorts or math.prod(whole) or not size):
            return fault._replace(gpu_insists=sorts)
    return None


def _along_dim(operands: Operands, look: Look, wraps: bool, error: type[Exception] = RuntimeError) -> Fault | None:
    shape, dim, index = operands["self"].shape or (1,), operands["dim"], operands["index"]
    if index.dtype not in INDEX_TYPES or not -len(shape) <= dim < len(shape):
        return None
    size = shape[dim]
    return look.within("index", "index", index, -size if wraps else 0, size - 1, error=error, dim=dim % len(shape))


def _has_empty_slices(operands: Operands) -> bool:
    """CUDA then launches nothing. The CPU may still object, by itself."""
    shape, dim = operands["self"].shape, operands["dim"]
    return any(size == 0 for other, size in enumerate(shape) if other not in (dim, dim + len(shape)))


@checks("gather scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_", reads="index")
def element_indices(operands: Operands, look: Look) -> Fault | None:
    return _along_dim(operands, look, wraps=False)


@checks("index_select index_reduce index_reduce_", reads="index")
def slice_indices(operands: Operands, look: Look) -> Fault | None:
    if _has_empty_slices(operands):
        return None
    by_column = "source" not in operands and operands["dim"] == 1  # the CPU has a path of its own for that
    return _along_dim(operands, look, wraps=False, error=RuntimeError if by_column else IndexError)


@checks("index_add index_add_ index_copy index_copy_", reads="index")
def written_slice_indices(operands: Operands, look: Look) -> Fault | None:
    if _has_empty_slices(operands) or not (look.on_gpu or operands["self"].numel()):
        return None
    through_index_put = look.on_gpu and torch.are_deterministic_algorithms_enabled()
    as_scatter = "alpha" in operands and operands["self"].dim() > 1  # as the CPU mostly does it
    return _along_dim(operands, look, wraps=through_index_put, error=RuntimeError if as_scatter else IndexError)


@checks("index_fill index_fill_", reads="index")
def filled_slice_indices(operands: Operands, look: Look) -> Fault | None:
    return None if _has_empty_slices(operands) else _along_dim(operands, look, wraps=True, error=IndexError)


@checks("take put put_", reads="index")
def flat_indices(operands: Operands, look: Look) -> Fault | None:
    size, index = operands["self"].numel(), operands["index"]
    return look.within("index", "index", index, -size, size - 1, error=IndexError) if _is_long(index) else None


@checks("max_unpool2d max_unpool3d", reads="indices")
def unpooling_indices(operands: Operands, look: Look) -> Fault | None:
    indices, size = operands["indices"], math.prod(operands["output_size"])
    return look.within("index", "indices", indices, 0, size - 1) if _is_long(indices) else None


@checks("masked_scatter masked_scatter_", reads="mask")
def enough_to_scatter(operands: Operands, look: Look) -> Fault | None:
    if operands["mask"].dtype != torch.bool:
        return None
    mask = torch.broadcast_tensors(operands["mask"], operands["self"])[0]
    return look.within("mask-count", "mask", mask.count_nonzero(), 0, operands["source"].numel())


def _is_long(tensor: Any) -> bool:
    return tensor.dtype == torch.int64
