"""Makes a custom operator, and its fake, from a signature of `ridgepoint.calls`."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ridgepoint.runtime.signature import Resolving
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.tensors import as_fp8, as_matrix, dense, rows


class Operator:
    """`result_of` has the operator's name and arguments, and allocates its result y, so it is the
    fake too. Its tensors are the call's arrays, and its other arguments, but for a dtype, the
    call's keywords. The rows of those in `strided` may lie apart, and those in `fp8` may come as
    bytes. Those `as_given` are never copied."""

    def __init__(
        self,
        result_of: Callable[..., Tensor],
        resolving: Resolving,
        strided: Collection[str] = (),
        fp8: Collection[str] = (),
        as_given: Collection[str] = (),
        **keywords: Any,
    ) -> None:
        self._result_of, self._resolving, self._keywords = result_of, resolving, keywords
        parameters = list(enumerate(inspect.signature(result_of).parameters.values()))
        self._defaults = tuple(each.default for _, each in parameters)
        self._tensors = [
            (
                place,
                each.name,
                rows if each.name in strided else None if each.name in as_given else dense,
            )
            for place, each in parameters
            if each.annotation in (Tensor, Tensor | None)
        ]
        self._options = [
            (place, p.name) for place, p in parameters if p.annotation in (str, int, float, bool)
        ]
        self._fp8, self._first = fp8, self._tensors[0][1]

        @wraps(result_of)
        def run(*given: Any) -> Tensor:
            return self.run(*given, *self._defaults[len(given) :])

        self.op = custom_op(f"ridgepoint::{result_of.__name__}", run, mutates_args=())
        self.op.register_fake(result_of)

    def run(self, *given: Any) -> Tensor:
        y, arrays, keywords = self._result_of(*given), {}, self._keywords.copy()
        for place, name, usable in self._tensors:
            if (tensor := given[place]) is not None:
                arrays[name] = usable(tensor) if usable else tensor
        for name in self._fp8:
            arrays[name] = as_fp8(arrays[name])
        for place, name in self._options:
            keywords[name] = given[place]
        arrays[self._first], arrays["y"] = as_matrix(arrays[self._first]), as_matrix(y)
        context_of(y).calls.call(self._resolving, arrays, keywords, True)
        return y

    def __call__(self, x: Tensor, *rest: Any) -> Tensor:
        """With all arguments. It leaves out PyTorch's dispatcher, which takes longer than the call
        itself, where nothing is tracing, transforming or recording gradients."""
        is_watched = (
            torch.compiler.is_compiling()
            or type(x) is not Tensor
            or x.is_meta
            or (x.requires_grad and torch.is_grad_enabled())
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or torch._C._get_tracing_state()
        )
        return self.op(x, *rest) if is_watched else self.run(x, *rest)


def operator(resolving: Resolving, **fields: Any) -> Callable[[Callable[..., Tensor]], Operator]:
    return lambda result_of: Operator(result_of, resolving, **fields)
