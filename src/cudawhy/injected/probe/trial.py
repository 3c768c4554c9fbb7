"""The one place that imports torch: small sums on each GPU, compared with the CPU's."""

import contextlib
import importlib
import os
import sys
import traceback
from typing import Any, Callable, Dict, List

from .children import report

_TOLERANCE = 0.4  # the right results are whole numbers


def main(count: int) -> None:
    """Stops at the first failure, which may have spoilt the process."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash leaves no file behind
    try:
        report(passed=0, step="import torch")
        torch = importlib.import_module("torch")
        for index in range(count):
            report(step="start")
            torch.cuda.set_device(index)
            for step, compute in _steps(torch).items():
                report(step=step)
                error = _largest_error(torch, compute)
                if not error <= _TOLERANCE:
                    report(wrong_by=str(error))
                    return
            report(passed=index + 1)
    except Exception:
        report(error=traceback.format_exc())
    finally:
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        os._exit(0)  # tearing down a broken context may hang


def _steps(torch: Any) -> Dict[str, Callable[[Any, Any], Any]]:
    """One for each of torch's own code, cuBLAS and cuDNN."""
    return {
        "kernel": lambda a, b: a * b + a,
        "matrix product": lambda a, b: a.mm(b),
        "convolution": lambda a, b: torch.nn.functional.conv2d(a.view(4, 4, 16, 16), b.view(16, 4, 8, 8)),
    }


def _largest_error(torch: Any, compute: Callable[[Any, Any], Any]) -> float:
    """Small whole numbers are exact in TF32 too, so the result must not depend on the card or the order of sums."""
    torch.manual_seed(0)
    operands: List[Any] = [(torch.rand(64, 64) * 7).floor() - 3 for _ in range(2)]
    found = compute(*(operand.cuda() for operand in operands)).cpu()
    return float((found - compute(*operands)).abs().max())
