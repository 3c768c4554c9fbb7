"""Class labels, and the probabilities of binary cross-entropy."""

from __future__ import annotations

import torch

from ..hooks import Operands
from .fault import Fault, Look, checks

_LONG = torch.iinfo(torch.int64)


def _classes(scores: torch.Tensor) -> int:
    return scores.shape[1] if scores.dim() > 1 else scores.numel()


@checks("nll_loss_forward nll_loss2d_forward", reads="target")
def class_labels(operands: Operands, look: Look) -> Fault | None:
    target = operands["target"]
    if target.dtype not in (torch.int64, torch.uint8) or not target.numel():
        return None
    ignored, few = operands["ignore_index"], look.few(target)
    if few is None:
        labels = target.long()
        skipped = labels == ignored
        ends = labels.masked_fill(skipped, _LONG.max).min(), labels.masked_fill(skipped, _LONG.min).max()
        least, most = look.fetch(*ends)
    else:
        counted = set(few) - {ignored}
        least, most = (min(counted), max(counted)) if counted else (1, 0)
    if least > most:  # all are ignored
        return None
    fault = look.outside("label", "target", target, (least, most), 0, _classes(operands["self"]) - 1, error=IndexError)
    return fault and fault._replace(bad=fault.bad & (target.long() != ignored))


@checks("multi_margin_loss", reads="target")
def margin_labels(operands: Operands, look: Look) -> Fault | None:
    if operands["target"].dtype != torch.int64:
        return None
    return look.within("label", "target", operands["target"], 0, _classes(operands["self"]) - 1)


@checks("multilabel_margin_loss_forward", reads="target")
def label_lists(operands: Operands, look: Look) -> Fault | None:
    target = operands["target"]
    if target.dtype != torch.int64:
        return None
    if look.on_gpu and target.dim():  # CUDA reads each row up to its first negative, and the CPU checks all of it
        target = target.masked_fill((target < 0).cumsum(-1) > 0, -1)
    return look.within("label", "target", target, -1, _classes(operands["self"]) - 1)


@checks("one_hot", reads="self")
def one_hot_labels(operands: Operands, look: Look) -> Fault | None:
    labels, classes = operands["self"], operands["num_classes"]
    if labels.dtype != torch.int64 or not (classes == -1 or classes > 0):
        return None
    return look.within("label", "self", labels, 0, classes - 1 if classes > 0 else _LONG.max)


@checks("binary_cross_entropy", reads="self target")
def probabilities_and_targets(operands: Operands, look: Look) -> Fault | None:
    given, target = operands["self"], operands["target"]
    if not (given.is_floating_point() and target.dtype == given.dtype and given.numel() and target.numel()):
        return None
    spans = look.extremes(given, target)
    return look.outside("bce-input", "self", given, spans[0], 0, 1) or look.outside(
        "bce-target", "target", target, spans[1], 0, 1
    )
