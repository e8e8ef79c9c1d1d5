"""Makes a custom operator, and its fake, from a signature of `ridgepoint.calls`."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from math import gcd
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ridgepoint.runtime.caller import remember
from ridgepoint.runtime.memory import ALIGNMENT
from ridgepoint.runtime.signature import Resolving
from ridgepoint.torch.contexts import KNOWN_CALLS, context_of
from ridgepoint.torch.tensors import as_fp8, as_matrix, dense, require_one_device, rows


class Operator:
    """`result_of` has the operator's name and arguments, and allocates its result y, so it is the
    fake too. Its tensors are the call's arrays, and its other arguments, but for a dtype, are the
    call's keywords. The rows of the tensors in `strided` may lie apart, those in `fp8` may come as
    bytes, and those `as_given` are never copied. With `has_rows`, the leading sizes of the first
    tensor count only by their product."""

    def __init__(
        self,
        result_of: Callable[..., Tensor],
        resolving: Resolving,
        strided: Collection[str] = (),
        fp8: Collection[str] = (),
        as_given: Collection[str] = (),
        has_rows: bool = True,
        **keywords: Any,
    ) -> None:
        self._result_of, self._resolving, self._keywords = result_of, resolving, keywords
        self._strided, self._fp8, self._as_given = strided, fp8, as_given
        self._has_rows = has_rows
        parameters = inspect.signature(result_of).parameters
        self._names, defaults = list(parameters), [each.default for each in parameters.values()]
        self._tensors = [
            place
            for place, each in enumerate(parameters.values())
            if each.annotation in (Tensor, Tensor | None)
        ]

        @wraps(result_of)
        def run(*given: Any) -> Tensor:
            return self._run((*given, *defaults[len(given) :]))

        def fake(*given: Any) -> Tensor:
            require_one_device(**dict(zip(self._names, given, strict=False)))
            return result_of(*given)

        self.op = custom_op(f"ridgepoint::{result_of.__name__}", run, mutates_args=())
        self.op.register_fake(fake)

    def __call__(self, *given: Any) -> Tensor:
        """Takes all arguments. It leaves out PyTorch's dispatcher, which takes longer than the call
        itself, where nothing is tracing, transforming or recording gradients."""
        x = given[0]
        if (
            torch.compiler.is_compiling()
            or type(x) is not Tensor
            or x.is_meta
            or (x.requires_grad and torch.is_grad_enabled())
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or torch._C._get_tracing_state()
        ):
            return self.op(*given)
        return self._run(given)

    def _run(self, given: tuple[Any, ...]) -> Tensor:
        """An eager model spends its time here, so a call like an earlier one goes straight to its
        plan. The scratch is a tensor like any other, and so belongs to a graph that captures it."""
        x, key, addresses = given[0], [self, *given], []
        for place in self._tensors:
            if (t := given[place]) is not None:
                key[place + 1] = (t.shape, t.is_contiguous() or t.stride(), t.dtype, t.get_device())
                addresses.append(t.data_ptr())
        m = x.dim() and x.numel() // max(1, x.shape[-1])
        if m and self._has_rows and x.is_contiguous():
            key[1] = (x.shape[-1], x.dtype, x.get_device())
        key.append(0 not in addresses and gcd(ALIGNMENT, *addresses))
        if (known := KNOWN_CALLS.get((*key, m))) is None:
            return self.first_call(given, key, addresses)
        caller, plan, columns, dtype = known
        y = x.new_empty((*x.shape[:-1], columns), dtype=dtype)
        addresses.append(y.data_ptr())
        scratch = y.new_empty(plan.scratch_bytes, dtype=torch.uint8) if plan.scratch_bytes else None
        with caller.lock:
            stream, start = caller.stream_for(y), 0 if scratch is None else scratch.data_ptr()
            caller.context.enqueue(plan, (y,), addresses, m, stream, True, start)
        return y

    def first_call(self, given: tuple[Any, ...], key: Any, addresses: list[int]) -> Tensor:
        y, keywords = self._result_of(*given), dict(self._keywords)
        arrays: dict[str, Tensor] = {}
        for name, value in zip(self._names, given, strict=True):
            if isinstance(value, Tensor):
                if name not in self._as_given:
                    value = rows(value) if name in self._strided else dense(value)
                value = as_fp8(value) if name in self._fp8 else value
                arrays[name] = value if arrays else as_matrix(value)
            elif isinstance(value, str | int | float):
                keywords[name] = value
        caller, is_uncopied = (
            context_of(y).calls,
            addresses == [t.data_ptr() for t in arrays.values()],
        )
        planned = caller.call(self._resolving, arrays | {"y": as_matrix(y)}, keywords, is_new=True)
        if planned and is_uncopied:
            plan, m = planned[0], y.shape[:-1].numel()
            # The plan serves its whole range, where M sizes only x and y.
            is_free = given[0].is_contiguous() and plan.varying == [0, len(arrays)]
            for rows_of_x in {m, *(plan.resolved.rows if is_free else ())}:
                remember(KNOWN_CALLS, (*key, rows_of_x), (caller, plan, y.shape[-1], y.dtype))
        return y


def operator(resolving: Resolving, **fields: Any) -> Callable[[Callable[..., Tensor]], Operator]:
    return lambda result_of: Operator(result_of, resolving, **fields)
