"""gemm_w4 as an operator and a layer."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.library import custom_op

from ridgepoint.calls import signatures
from ridgepoint.calls.four_bit_formats import read_awq, read_gptq
from ridgepoint.calls.four_bit_weights import W4Weights, nibbles, rounded_to_four_bits
from ridgepoint.runtime.checking import one_of, with_optional
from ridgepoint.torch.contexts import context_of
from ridgepoint.torch.fragments import Fragments
from ridgepoint.torch.operators import Operator
from ridgepoint.torch.quantised import Layer
from ridgepoint.torch.siblings import merge_when_compiled
from ridgepoint.torch.tensors import (
    as_matrix,
    as_type,
    dense,
    product_like,
    require_one_device,
    row_chunks,
    rows,
)
from ridgepoint_kernels.gemm_w4.problem import MIDDLE

_TYPES = (torch.bfloat16, torch.float16)


def linear_w4(
    x: Tensor,
    w_packed: Tensor,
    bias: Tensor | None,
    in_features: int,
    out_features: int,
    group: int,
    zero_points: bool,
    fp16_scales: bool,
) -> Tensor:
    if x.shape[-1] != in_features:
        raise ValueError(
            f"x: has rows of {x.shape[-1]}, and the weights have rows of {in_features}"
        )
    merge_when_compiled(x)
    return x.new_empty((*x.shape[:-1], out_features))


class _OnPackedWeights(Operator):
    """Before Hopper no kernel reads that layout."""

    def first_call(self, given: tuple[Any, ...], key: Any, addresses: list[int]) -> Tensor:
        if context_of(x := given[0]).card.arch == "sm_90a":
            return super().first_call(given, key, addresses)
        _, packed, bias, k, n, group, zero_points, fp16_scales = given
        dtype = torch.float16 if fp16_scales else torch.bfloat16
        return gemm_w4(x, *Fragments(n, k, group, zero_points).unpack(packed, dtype), bias, group)


_multiply = _OnPackedWeights(linear_w4, signatures.linear_w4, strided=("x",))


@custom_op("ridgepoint::gemm_w4", mutates_args=())
def gemm_w4(
    x: Tensor,
    w: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    bias: Tensor | None = None,
    group: int = 128,
) -> Tensor:
    """It cannot know whether the weights have changed, so it packs them in each call."""
    y = product_like(x, w)
    given = with_optional({"w": w, "scales": scales}, zeros=zeros, bias=bias)
    arrays = {"x": rows(as_matrix(x)), **{n: dense(t) for n, t in given.items()}, "y": as_matrix(y)}
    context_of(x).calls.call(signatures.gemm_w4_packing_each_time, arrays, {"group": group}, True)
    return y


@gemm_w4.register_fake
def _(x: Tensor, w: Tensor, scales: Tensor, *operands: Any, **options: Any) -> Tensor:
    require_one_device(x=x, w=w, scales=scales)
    return product_like(x, w)


class W4Linear(Layer):
    """A linear layer with weights of 4 bits, for inference. It computes in fp16 where x and its
    scales both have that type, and otherwise in bf16.

    `weight` holds the weights, the scales and the zero points as the kernel reads them, and there
    is no other copy. `form` holds no values: it has the scales' type, and the layer's sizes.
    Where the groups do not follow the order of the inputs, `order` has the input of each column.
    """

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        group: int = 128,
        zero_points: bool = False,
        reorders: bool = False,
    ) -> None:
        super().__init__()
        if in_features % 2:
            raise ValueError(f"in_features: found {in_features}, which should be even")
        self.in_features, self.out_features = in_features, out_features
        self.group = one_of("group", group, (128, 64, 32))
        dtype = dtype if dtype in _TYPES else torch.bfloat16
        self.zero_points = zero_points
        self.register_buffer(
            "weight", torch.zeros(self._layout.shape, dtype=torch.uint8, device=device)
        )
        self.register_buffer(
            "form", torch.empty(out_features, in_features, 0, dtype=dtype, device=device)
        )
        self.register_buffer("bias", self.form.new_zeros(out_features) if bias else None)
        order = torch.arange(in_features, dtype=torch.int32, device=device) if reorders else None
        self.register_buffer("order", order)
        self._note_the_form()

    def _note_the_form(self) -> None:
        """In one constant, since a compiled model checks all that `forward` reads in every call."""
        sizes = (self.in_features, self.out_features, self.group, self.zero_points)
        self._form = (*sizes, self.form.dtype == torch.float16)

    @property
    def _layout(self) -> Fragments:
        return Fragments(self.out_features, self.in_features, self.group, self.zero_points)

    @property
    def scales(self) -> Tensor:
        """A view of `weight`, in its order."""
        return self._layout.scales(self.weight, self.form.dtype)

    def unpacked(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """New tensors w, scales and zeros, as gemm_w4 takes them."""
        return self._layout.unpack(self.weight, self.form.dtype)

    def dequantised(self) -> Tensor:
        w, scales, zeros = self.unpacked()
        groups = torch.arange(self.in_features, device=w.device) // self.group
        middle = MIDDLE if zeros is None else zeros[:, groups]
        found = (nibbles(torch, w).float() - middle) * scales[:, groups]
        return found if self.order is None else found[:, self.order.argsort()]

    @classmethod
    def holding(cls, found: W4Weights, bias: Tensor | None, order: Tensor | None = None) -> Self:
        """Weights that are quantised already, as tensors."""
        w, scales, zeros, group = found
        options = {"zero_points": zeros is not None, "reorders": order is not None}
        made = cls(2 * w.shape[1], len(w), False, w.device, scales.dtype, group=group, **options)
        made._layout.write(made.weight, 0, w, scales, zeros)
        if bias is not None:
            dtype = bias.dtype if bias.dtype in _TYPES else scales.dtype
            made.bias = bias.detach().to(w.device, dtype, copy=True)
        if order is not None:
            made.order.copy_(order)
        return made

    @classmethod
    def from_linear(cls, linear: nn.Linear, *, group: Any = 128, zero_points: bool = False) -> Self:
        """Rounds to nearest."""
        w, sizes = linear.weight.detach(), (linear.in_features, linear.out_features)
        made = cls(
            *sizes, linear.bias is not None, w.device, w.dtype, group=group, zero_points=zero_points
        )
        for chunk in () if w.is_meta else row_chunks(w):
            found = rounded_to_four_bits(
                torch, w[chunk].float(), group, zero_points, made.form.dtype
            )
            made._layout.write(made.weight, chunk.start, found.w, found.scales, found.zeros)
        if made.bias is not None:
            made.bias.copy_(linear.bias.detach())
        return made

    @classmethod
    def from_gptq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        g_idx: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        checkpoint_format: str | None = None,
        group_size: int | None = None,
    ) -> Self:
        tensors = (qweight, qzeros, scales.detach(), g_idx)
        found, order = read_gptq(torch, *tensors, checkpoint_format, group_size)
        return cls.holding(found, bias, order)

    @classmethod
    def from_awq(
        cls, qweight: Tensor, qzeros: Tensor, scales: Tensor, bias: Tensor | None = None
    ) -> Self:
        return cls.holding(read_awq(torch, qweight, qzeros, scales.detach()), bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A type that the kernel does not take leaves the scales and the bias in theirs."""

        def kept_narrow(tensor: Tensor) -> Tensor:
            found = fn(tensor)
            return found if found.dtype in _TYPES else found.to(tensor.dtype)

        before = self.form.dtype
        super()._apply(kept_narrow, recurse)
        if self.form.dtype != before:
            self.weight = self._with_scales_converted(self.weight, before)
            self._note_the_form()
        return self

    def _with_scales_converted(self, packed: Tensor, dtype: torch.dtype) -> Tensor:
        """A copy whose scales have this layer's type, in place of `dtype`."""
        converted = packed.clone()
        self._layout.scales(converted, self.form.dtype).copy_(self._layout.scales(packed, dtype))
        return converted

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: Any, *rest: Any
    ) -> None:
        """Version 1 of the state had the row-major `weight`, `scales` and `zeros`."""
        weight, form, errors = f"{prefix}weight", f"{prefix}form", rest[-1]
        if weight in state and (dtype := state[weight].dtype) != torch.uint8:
            errors.append(f"{weight} is {dtype}. Load such weights first, and then convert.")
            return
        if weight in state and f"{prefix}scales" in state:
            given = state[weight], state.pop(f"{prefix}scales"), state.pop(f"{prefix}zeros", None)
            wanted = self._layout.unpack(self.weight.to("meta"), self.form.dtype)
            shapes = [[getattr(each, "shape", None) for each in side] for side in (given, wanted)]
            if shapes[0] != shapes[1]:
                errors.append(
                    f"{weight}, its scales and zeros have the shapes {shapes[0]}, not {shapes[1]}."
                )
                return
            state[weight], state[form] = (
                self._layout.pack(*given),
                given[1].new_empty(self.form.shape),
            )
        is_copied = not metadata.get("assign_to_params_buffers")
        if (
            is_copied
            and form in state
            and weight in state
            and state[weight].shape == self.weight.shape
            and state[form].dtype != self.form.dtype
        ):
            state[weight] = self._with_scales_converted(state[weight], state[form].dtype)
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        self._note_the_form()

    def forward(self, x: Tensor) -> Tensor:
        buffers, is_fp16 = self._buffers, self._form[-1]  # A buffer is slow as an attribute.
        if x.dtype != torch.bfloat16 and not (is_fp16 and x.dtype == torch.float16):
            if not x.is_floating_point() or x.element_size() == 1:
                raise TypeError(f"x: has the dtype {x.dtype}, and should have 16 bits or more")
            return self.forward(x.bfloat16()).to(x.dtype)
        if (order := buffers["order"]) is not None and x.shape[-1] == len(order):
            x = x.index_select(-1, order)
        if (bias := buffers["bias"]) is not None:
            bias = as_type(bias, x.dtype)
        return _multiply(x, buffers["weight"], bias, *self._form)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        has = f"bias={self.bias is not None}, zero_points={self.zero_points}"
        return f"{sizes}, {has}, group={self.group}"
