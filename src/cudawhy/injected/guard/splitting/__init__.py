"""Products and convolutions with an operand past 2**31 - 1: computed in pieces, or named in a rehearsal.

The hooks lie below autograd, so the products of the backward pass come through them too.
"""

from __future__ import annotations

from typing import Any, Callable

from .. import frames, private
from ..hooks import Hooks, Operands, Operator
from ..placement import on_gpu
from ..records import Recorder, process
from ..tensors import described
from ..variable_names import Scope
from . import convolutions, products


class LargeProducts:
    def __init__(self, recorder: Recorder, limit: int, split: bool) -> None:
        self._recorder, self._limit, self._split = recorder, limit, split

    def attach(self, hooks: Hooks) -> None:
        for name in (*products.FACTORS, *convolutions.OPERATORS):
            hooks.add(name, self._before)

    def _before(self, operator: Operator, operands: Operands, proceed: Callable[[], Any]) -> Any:
        kind: Any = products if operator.name in products.FACTORS else convolutions
        with private.plain_torch():
            call = kind.large_call(operator.name, operands, self._limit)
            if call and self._split:
                self._recorder.limit("split", operator.name)
                with private.no_autocast():
                    return call.in_pieces()
            if call:
                self._name(operator, call)
        return proceed()

    def _name(self, operator: Operator, call: Any) -> None:
        """torch refuses a dimension past the limit. So many elements in smaller dimensions fail only at times."""
        if not on_gpu(call.factors[0]) or (operator.name == "convolution_backward"):
            return
        caller = frames.caller()
        longest = max(size for factor in call.factors for size in factor.shape)
        if longest > self._limit and operator.name in products.FACTORS:
            raise RuntimeError(
                f"at::cuda::blas::gemm argument must be non-negative and less than {self._limit} but got {longest}"
            )
        if call.is_risky() and not private.is_backward_pass(caller) and self._recorder.has_room_for("large"):
            stack = frames.stack_above(caller)
            scope = Scope(stack)
            self._recorder.write(
                "LargeProduct",
                process=process(),
                **frames.sites(stack),
                module=scope.described(scope.running()),
                operator=operator.name,
                operands=[described(name, factor) for name, factor in zip(("left", "right"), call.factors)],
                result=call.result_shape(),
            )
