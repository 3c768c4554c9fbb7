"""Autograd's engine and TorchScript make tensors where no mode sees them."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import torch

from .. import private
from ..patches import Patches
from ..placement import CPU, context, device_of, place, tag_of
from ..tensors import tensors_in
from .device_rules import Placed, check_pairs
from .gpus import Gpus
from .methods import placing_gradients
from .mode import Rehearsal, place_results, placed_in


def follow_escapes(patches: Patches, gpus: Gpus) -> None:
    def backward(engine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outer = context.ambient, context.backward
        with private.plain_torch():
            roots = [device_of(root) for root in tensors_in(args[0])]
            for pair in zip(args[0], kwargs.get("grad_tensors", args[1] if len(args) > 1 else ())):
                tags = [tag_of(tensor) for tensor in tensors_in(pair)]  # a gradient that torch made has none
                if all(tags) and not context.backward:
                    check_pairs([[Placed(tensor, str(tag))] for tensor, tag in zip(pair, tags)])
        context.ambient, context.backward = next(iter(roots), outer[0] or CPU), True
        try:
            with Rehearsal(gpus):  # for hooks, custom functions and checkpoints
                gradients = engine(*args, **kwargs)
        finally:
            context.ambient, context.backward = outer
        with private.plain_torch():
            for tensor, gradient in zip(kwargs.get("inputs", args[4] if len(args) > 4 else ()) or (), gradients or ()):
                if isinstance(tensor, torch.Tensor) and gradient is not None and gradient.is_cpu:
                    place(gradient, device_of(tensor))
        return gradients

    def scripted(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with private.plain_torch():
            devices = [one.device for one in placed_in((args, kwargs))]
            devices += [gpus.named(one) or CPU for one in args if isinstance(one, torch.device)]
            device = next((one for one in devices if one != CPU), CPU)
            given = [torch.device(CPU) if _is_a_gpu(one) else one for one in args]
            outer, context.ambient = context.ambient, device
            try:
                result = call(*given, **kwargs) if device == CPU else _scripted_on_a_gpu(call, given, kwargs)
            finally:
                context.ambient = outer
            place_results("", result, args, device)
        return result

    def real_metadata(extract: Callable[[Any], Any], tensor: Any) -> Any:
        """A checkpoint compares what it read within a call, where no mode is on, with what it reads outside one."""
        with private.plain_torch():
            return extract(tensor)

    def register(original: Callable[..., Any], module: Any, hook: Any, *args: Any, **kwargs: Any) -> Any:
        return original(module, placing_gradients(hook), *args, **kwargs)

    for name in ("register_backward_hook", "register_full_backward_hook", "register_full_backward_pre_hook"):
        patches.wrap(torch.nn.Module, name, register)
    private.around_backward(patches, backward)
    private.around_checkpoint_metadata(patches, real_metadata)
    for kind in private.script_callables():
        patches.wrap(kind, "__call__", scripted)


def _scripted_on_a_gpu(call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """An optimised graph has a backward pass of its own, which would miss autocast's conversions."""
    with torch.jit.optimized_execution(False) if torch.is_autocast_enabled("cuda") else contextlib.nullcontext():
        return private.under_cudas_autocast(call, args, kwargs)


def _is_a_gpu(value: Any) -> bool:
    return isinstance(value, torch.device) and value.type == "cuda"
