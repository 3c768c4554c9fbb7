"""Convolutions and their gradients in pieces: by sample, then by stretch of the image, then by channel."""

from __future__ import annotations

import math
from typing import Any, Iterator, NamedTuple

import torch

from ..hooks import Operands
from .products import wide

OPERATORS = ("convolution", "convolution_backward")


def large_call(name: str, operands: Operands, limit: int) -> Convolution | None:
    """None also where the operands do not fit, which is for torch to say."""
    given, weight = operands["input"], operands["weight"]
    if given.dim() != weight.dim() or given.dim() < 3 or any(key.startswith("out0") for key in operands):
        return None
    call = Convolution(name, operands, limit)
    shape = call.result_shape()
    if max(given.numel(), weight.numel(), math.prod(shape)) <= limit or min(*shape, given.numel()) < 1:
        return None
    channels = len(weight) if operands["transposed"] else weight.shape[1] * operands["groups"]
    fits = given.shape[1] == channels and (given.dtype, given.device) == (weight.dtype, weight.device)
    return call if fits else None


class _Piece(NamedTuple):
    """Of a plain convolution from `image` to `features`. A transposed one runs the same pieces the other way."""

    samples: range
    image_channels: range
    feature_channels: range
    positions: tuple[range, ...]  # among the features


class Convolution:
    def __init__(self, name: str, operands: Operands, limit: int) -> None:
        self._name, self._operands, self._limit = name, operands, limit
        self.factors = [operands["input"], operands["weight"]]
        self._weight, self._transposed = operands["weight"], operands["transposed"]
        dims = self._weight.dim() - 2
        self._stride, self._padding, self._dilation, self._extra = (
            list(operands[key]) * (dims if len(operands[key]) == 1 else 1)
            for key in ("stride", "padding", "dilation", "output_padding")
        )
        self._reach = [step * (size - 1) + 1 for step, size in zip(self._dilation, self._weight.shape[2:])]

    def result_shape(self) -> list[int]:
        given = self.factors[0]
        geometry = zip(given.shape[2:], self._stride, self._padding, self._reach, self._extra)
        if self._transposed:
            sizes = [(size - 1) * stride - 2 * pad + reach + extra for size, stride, pad, reach, extra in geometry]
            return [len(given), self._weight.shape[1] * self._operands["groups"], *sizes]
        sizes = [(size + 2 * pad - reach) // max(stride, 1) + 1 for size, stride, pad, reach, _ in geometry]
        return [len(given), len(self._weight), *sizes]

    def is_risky(self) -> bool:
        """torch splits a batch for cuDNN by itself."""
        return max(self.factors[0][0].numel(), math.prod(self.result_shape()[1:])) > self._limit

    def in_pieces(self) -> Any:
        given, weight = self.factors
        if self._name == "convolution":
            result = self._across(given, self.result_shape(), to_features=not self._transposed)
            bias = self._operands["bias"]
            result = result if bias is None else result.add_(bias.view(-1, *[1] * (given.dim() - 2)))
            return (
                result if self._operands.get("out") is None else self._operands["out"].resize_as_(result).copy_(result)
            )
        gradient, wanted = self._operands["grad_output"], self._operands["output_mask"]
        image, features = (gradient, given) if self._transposed else (given, gradient)
        return (
            self._across(gradient, list(given.shape), to_features=self._transposed) if wanted[0] else None,
            self._weight_gradient(image, features).to(weight.dtype) if wanted[1] else None,
            gradient.sum([0, *range(2, gradient.dim())]) if wanted[2] else None,
        )

    def _across(self, source: Any, shape: list[int], to_features: bool) -> Any:
        result = source.new_zeros(shape)
        image, features = (source, result) if to_features else (result, source)
        for piece in self._pieces(self._whole(features, image)):
            window, margins = self._window(image, piece)
            weight, groups = self._weights(self._weight, piece)
            some_features = _at(features, piece)
            if to_features:
                some_features += self._run(torch.nn.functional.pad(window, margins), weight, groups, False)
            else:
                window += torch.nn.functional.pad(self._run(some_features, weight, groups, True), [-m for m in margins])
        return result

    def _run(self, given: Any, weight: Any, groups: int, transposed: bool) -> Any:
        none = [0] * len(self._stride)
        return torch.convolution(given, weight, None, self._stride, none, self._dilation, transposed, none, groups)

    def _weight_gradient(self, image: Any, features: Any) -> Any:
        total = torch.zeros_like(self._weight, dtype=wide(self._weight.dtype))
        none = [0] * len(self._stride)
        for piece in self._pieces(self._whole(features, image)):
            padded = torch.nn.functional.pad(*self._window(image, piece))
            weight, groups = self._weights(self._weight, piece)
            geometry = (self._stride, none, self._dilation, False, none, groups)
            part = torch.ops.aten.convolution_backward(
                _at(features, piece), padded, weight, None, *geometry, [False, True, False]
            )[1]
            self._weights(total, piece)[0].add_(part)
        return total

    def _whole(self, features: Any, image: Any) -> _Piece:
        samples, channels, *sizes = map(range, features.shape)
        return _Piece(samples, range(image.shape[1]), channels, tuple(sizes))

    def _pieces(self, piece: _Piece) -> Iterator[_Piece]:
        samples, inward, outward, positions = piece
        spans = [(len(some) - 1) * stride + reach for some, stride, reach in zip(positions, self._stride, self._reach)]
        image = len(samples) * len(inward) * math.prod(spans)
        features = len(samples) * len(outward) * math.prod(map(len, positions))
        weight, groups = self._weights(self._weight, piece)
        longest = max(range(len(positions)), key=lambda dim: len(positions[dim]))
        too_much_data = max(image, features) > self._limit
        if not too_much_data and weight.numel() <= self._limit:
            halves = []
        elif too_much_data and len(samples) > 1:
            halves = [piece._replace(samples=half) for half in _halves(samples)]
        elif too_much_data and len(positions[longest]) > 1:
            cuts = ((*positions[:longest], half, *positions[longest + 1 :]) for half in _halves(positions[longest]))
            halves = [piece._replace(positions=cut) for cut in cuts]
        elif groups > 1:
            pairs = zip(_halves(inward, groups), _halves(outward, groups))
            halves = [piece._replace(image_channels=some, feature_channels=other) for some, other in pairs]
        elif len(outward) > 1:
            halves = [piece._replace(feature_channels=half) for half in _halves(outward)]
        else:
            halves = [piece._replace(image_channels=half) for half in _halves(inward) if len(inward) > 1]
        if not halves:
            yield piece
        for half in halves:
            yield from self._pieces(half)

    def _weights(self, weight: Any, piece: _Piece) -> tuple[Any, int]:
        """The part that joins the piece's channels, and how many groups that spans."""
        per_group, inward = weight.shape[1], piece.image_channels
        rows = weight.narrow(0, piece.feature_channels.start, len(piece.feature_channels))
        if len(inward) >= per_group:
            return rows, len(inward) // per_group
        return rows.narrow(1, inward.start % per_group, len(inward)), 1

    def _window(self, image: Any, piece: _Piece) -> tuple[Any, list[int]]:
        """The part of the image that the piece reads, and the zeros around it in the order of F.pad."""
        window = _narrowed(image, [piece.samples, piece.image_channels])
        margins: list[int] = []
        for dim, some in enumerate(piece.positions):
            start = some.start * self._stride[dim] - self._padding[dim]
            length = (len(some) - 1) * self._stride[dim] + self._reach[dim]
            size = image.shape[dim + 2]
            first, last = min(max(start, 0), size), min(max(start + length, 0), size)
            before = min(max(-start, 0), length)
            window = window.narrow(dim + 2, first, last - first)
            margins[:0] = [before, length - before - (last - first)]
        return window, margins


def _at(features: Any, piece: _Piece) -> Any:
    return _narrowed(features, [piece.samples, piece.feature_channels, *piece.positions])


def _narrowed(tensor: Any, ranges: list[range]) -> Any:
    return tensor[tuple(slice(some.start, some.stop) for some in ranges)]


def _halves(whole: range, parts: int | None = None) -> list[range]:
    """Cut between two of its equal parts."""
    parts = parts or len(whole)
    middle = parts // 2 * (len(whole) // parts)
    return [whole[:middle], whole[middle:]]
