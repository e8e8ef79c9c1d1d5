"""The typed call of gemm_fp8, which `ridgepoint.calls` exports."""

from dataclasses import replace
from typing import Any, Literal, TypeVar

from ridgepoint.calls.caller import Caller, ResolvedCall, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, rows_and_width, with_optional
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context
from ridgepoint.spec.case import Case

from ..common import epilogue
from ..gemm_pipeline.instances import LOW_TILES_M
from ..gemm_pipeline.parameters import AFTER_A_QUANTISER
from .problem import finds_scales, scale_shapes

Scaling = Literal["tensor", "row", "block", "channel"]
Result = TypeVar("Result")


def _block_scales(arrays: DescribedArrays, case: Case) -> DescribedArrays:
    """Takes the scales as cuBLASLt pads them, or as PyTorch and DeepGEMM hold them. The second kind
    comes back as the rows that memory holds, with their pitch."""
    (depth, _), (blocks, padded_depth) = ours = scale_shapes(case)
    x, w, m = arrays["x_scale"], arrays["w_scale"], case.shape["M"]
    if not (x.is_contiguous and (x.rows, *x.shape[-1:]) == ours[0]):
        if x.shape != (m, depth) or (x := x.transposed).pitch is None:
            raise ValueError(
                f"x_scale: has the shape {arrays['x_scale'].shape}, and strides that do not fit. "
                f"It should be {(m, depth)} and column-major, as s.T.contiguous().T of such a "
                f"matrix is; or {ours[0]} and row-major"
            )
        x = replace(x, states_pitch=True)
    is_row_major = len(w.shape) == 2 and w.shape[0] == blocks and w.pitch is not None
    if len(w.shape) == 2 and not (is_row_major and w.shape[1] in (depth, padded_depth)):
        w = w.transposed if w.shape[1] == blocks else w
    if w.shape in ((blocks, depth), ours[1]) and (w.pitch or 0) > 0:
        is_ours = w.shape == ours[1] and w.is_contiguous
        w = w if is_ours else replace(w, shape=(blocks, depth), states_pitch=True)
    return {**arrays, "x_scale": x, "w_scale": w}


def _resolve(
    caller: Caller,
    arrays: DescribedArrays,
    scaling: str,
    activation: str,
    out_scaling: str,
    chained: bool,
    atomic: bool,
    fast: bool,
    follows_quantiser: bool,
) -> ResolvedCall:
    operation, strided = load_operation("gemm_fp8"), ["x", "w", "y", "residual"]
    dtypes = {"x_dtype": "x", "w_dtype": "w", "out_dtype": "y"}
    given = epilogue.call_options(arrays, activation)
    options = options_of(
        operation, arrays, dtypes, scaling=scaling, out_scaling=out_scaling, **given
    )
    if finds_scales(options) and options["out_dtype"] != "e4m3":
        raise ValueError("out_scaling: block needs a y of e4m3")
    if ("y_scale" in arrays) != (options["out_dtype"] == "e4m3"):
        raise ValueError("y_scale: goes with a y of e4m3, and that needs it")
    (m, k), (n, _) = rows_and_width("x", arrays), rows_and_width("w", arrays)
    case = operation.case(m, epilogue.columns_of(n, options), k, **options)
    if options["scaling"] == "block":
        arrays, strided = _block_scales(arrays, case), [*strided, "x_scale", "w_scale"]
    allowed = {"chained": chained, "atomic": atomic, "fast_accumulation": fast}
    # A race repeats one GEMM, so the table says nothing about a skinny one after a quantiser.
    is_late = chained and follows_quantiser and m <= LOW_TILES_M[-1]
    first, tuning = ("tma_wgmma", AFTER_A_QUANTISER) if is_late else ("", None)
    return caller.resolve(operation, case, arrays, strided, first, tuning, **allowed)


def gemm_fp8(
    context: Context,
    x: Any,
    w: Any,
    x_scale: Any,
    w_scale: Any,
    y: Result,
    *,
    scaling: Scaling = "tensor",
    y_scale: Any = None,
    out_scaling: Literal["given", "block"] = "given",
    bias: Any = None,
    activation: epilogue.Activation = "none",
    residual: Any = None,
    chained: bool = False,
    atomic: bool = False,
    fast_accumulation: bool = False,
    follows_quantiser: bool = False,
) -> Result:
    """y = activation(x wᵀ + bias) + residual, of scaled FP8 operands. y is bf16, fp16, or with
    `y_scale` e4m3. With `out_scaling="block"`, the call writes `y_scale`."""
    arrays = with_optional(
        {"x": x, "w": w, "x_scale": x_scale, "w_scale": w_scale, "y": y},
        y_scale=y_scale,
        bias=bias,
        residual=residual,
    )
    opt_ins = (chained, atomic, fast_accumulation, follows_quantiser)
    caller_of(context).call(_resolve, arrays, scaling, activation, out_scaling, *opt_ins)
    return y
