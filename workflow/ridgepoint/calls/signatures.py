"""The signature of each shipped operation, and of the sequences that the layers run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgepoint.runtime import checking
from ridgepoint.runtime.arrays import Described
from ridgepoint.runtime.checking import DescribedArrays, matrix, rows_and_width
from ridgepoint.runtime.signature import Resolved, Resolver, Signature
from ridgepoint.spec.buffers import ITEM_BYTES, Role
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.rows import buffer_at
from ridgepoint_kernels.common import stack
from ridgepoint_kernels.common.epilogue import columns_of
from ridgepoint_kernels.common.scales import scale_shape
from ridgepoint_kernels.gemm_fp8.problem import finds_scales, scale_shapes
from ridgepoint_kernels.gemm_pipeline.instances import LOW_TILES_M

_EPILOGUE = {"has_bias": "bias", "has_residual": "residual"}


def _product_sizes(arrays: DescribedArrays, options: Params) -> Sequence[int]:
    (m, k), matrices = rows_and_width("x", arrays), stack.SUFFIXES[: options.get("matrices", 1)]
    n = sum(rows_and_width(f"w{suffix}", arrays)[0] for suffix in matrices)
    return m, columns_of(n, options), k


def _gemm_sizes(arrays: DescribedArrays, options: Params) -> Sequence[int]:
    x_order, w_order = (-1 if letter == "t" else 1 for letter in options["layout"])
    (m, k), (_, n) = matrix("x", arrays)[::x_order], matrix("w", arrays)[::w_order]
    batches = arrays["w"].shape[:-2]
    if not batches and x_order == 1:
        m = arrays["x"].rows
    elif arrays["x"].shape[:-2]:
        checking.require_same_leading({name: arrays[name].shape[:-2] for name in "wx"})
    if math.prod(batches) > 1:
        checking.require_same_leading({"w": (*batches, m), "y": arrays["y"].shape[:-1]})
    return m, columns_of(n, options), k, math.prod(batches)


def _gemm_fp8_sizes(arrays: DescribedArrays, options: Params) -> Sequence[int]:
    if finds_scales(options) and options["out_dtype"] != "e4m3":
        raise ValueError("out_scaling: block needs a y of e4m3")
    if ("y_scale" in arrays) != (options["out_dtype"] == "e4m3"):
        raise ValueError("y_scale: goes with a y of e4m3, and that needs it")
    return _product_sizes(arrays, options)


def _gemm_w4_sizes(arrays: DescribedArrays, options: Params) -> Sequence[int]:
    if (k := arrays["x"].columns) % 2:
        raise ValueError(f"x: has rows of {k}, which should be even, as a byte holds two weights")
    return _product_sizes(arrays, options)


def _lora_sizes(arrays: DescribedArrays, options: Params) -> Sequence[int]:
    (m, k), side = rows_and_width("x", arrays), int(options["layout"] == "nn")
    return m, matrix("w", arrays)[side], k, matrix("a", arrays)[side]


def _quantiser(wide: str, values: str = "values", scales: str = "scales") -> Signature:
    return Signature(
        "quantise_fp8",
        lambda arrays, _: rows_and_width(wide, arrays),
        {"dtype": wide, "out_dtype": values},
        {"has_norm": "gain"},
        (wide,),
        {"wide": wide, "values": values, "scales": scales},
    )


def _logits_signature(operation: str, logits: str, other: str, **dtypes: str) -> Signature:
    return Signature(
        operation,
        lambda arrays, _: (1, *rows_and_width(logits, arrays)),
        {"target_dtype": "targets", **dtypes},
        strided=(logits, other),
        has_range=lambda case: False,
    )


GEMM = Signature(
    "gemm",
    _gemm_sizes,
    {"dtype": "x"},
    _EPILOGUE,
    ("x", "w", "y", "residual"),
    has_range=lambda case: case.shape["batch"] == 1 and case.options["layout"] in ("nt", "nn"),
)
GEMM_FP8 = Signature(
    "gemm_fp8",
    _gemm_fp8_sizes,
    {"x_dtype": "x", "w_dtype": "w", "out_dtype": "y"},
    _EPILOGUE,
    GEMM.strided,
)
GEMM_W4 = Signature(
    "gemm_w4",
    _gemm_w4_sizes,
    {"dtype": "x"},
    _EPILOGUE | {"zero_points": "zeros"},
    ("x", "y", "residual"),
)
LORA = Signature("lora", _lora_sizes, {"dtype": "x"}, {"has_bias": "bias"}, ("x", "y"))
MLP_FP8 = Signature(
    "mlp_fp8",
    lambda arrays, _: (*rows_and_width("x", arrays), rows_and_width("w_down", arrays)[1]),
)
QUANTISE = {name: _quantiser(name) for name in "xw"}
CROSS_ENTROPY = _logits_signature("cross_entropy", "logits", "dlogits", dtype="logits")
CROSS_ENTROPY_BACKWARD = _logits_signature("cross_entropy_backward", "dlogits", "probs")
_QUANTISE_FOR_A_GEMM = _quantiser("wide", "x", "x_scale")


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


def gemm_fp8(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    case = GEMM_FP8.case(arrays, keywords)
    if case.options["scaling"] == "block":
        arrays = _block_scales(arrays, case)
    follows = keywords.get("chained") and keywords.get("follows_quantiser")
    is_late = bool(follows) and case.shape["M"] <= LOW_TILES_M[-1]
    return GEMM_FP8(resolver, arrays, keywords, starts_early=is_late)


def gemm_w4(resolver: Resolver, arrays: DescribedArrays, keywords: Params, **site: Any) -> Resolved:
    is_mixed = (arrays["x"].dtype, arrays["scales"].dtype) == ("bf16", "fp16")
    return GEMM_W4(resolver, arrays, {**keywords, "fp16_scales": is_mixed}, **site)


def cross_entropy(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    if "dlogits" not in arrays:  # The kernels then find each row's aligned part themselves.
        gradient = "in_place" if "dlosses" in arrays else "none"
        found = CROSS_ENTROPY(resolver, arrays, {**keywords, "gradient": gradient})
        return replace(found, unaligned=(*found.unaligned, "logits"))
    if "dlosses" not in arrays:
        raise ValueError("dlosses: is None, which asks for no gradient, but dlogits is given")
    found = CROSS_ENTROPY(resolver, arrays, {**keywords, "gradient": "separate"})
    logits, dlogits = arrays["logits"], arrays["dlogits"]
    if ((logits.pitch or 0) - (dlogits.pitch or 0)) * logits.item_bytes % 16:
        raise ValueError(
            "dlogits: its row stride may differ from that of logits only by 16 bytes at a time"
        )
    return found


def _unseen(like: Described, shape: tuple[int, ...], dtype: str) -> Described:
    """An operand that is none of the call's arrays."""
    return Described(1 << 20, shape, None, dtype, ITEM_BYTES[dtype], like.device)


def _stack(keywords: Params) -> dict[str, Any]:
    return {name: keywords[name] for name in stack.OPTIONS if name in keywords}


def linear_fp8(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    """Quantises `wide` and multiplies it. The quantiser releases the GEMM only once all earlier
    kernels have ended, so the GEMM reads its weights at once, and still sees any write to them."""
    wide, (m, k), scaling = arrays["wide"], rows_and_width("wide", arrays), keywords["scaling"]
    between = {
        "x": _unseen(wide, wide.shape, "e4m3"),
        "x_scale": _unseen(wide, scale_shape(m, k, scaling, is_weight=False), "fp32"),
    }
    options = {"scaling": scaling, "chained": True}
    inputs = {name: array for name, array in arrays.items() if name in ("wide", "input_scale")}
    gemm_arrays = between | {name: array for name, array in arrays.items() if name not in inputs}
    gemm = GEMM_FP8(resolver, gemm_arrays, options | _stack(keywords), changing=())
    options["calibration"] = keywords["calibration"]
    return gemm.after(_QUANTISE_FOR_A_GEMM(resolver, inputs | between, options, guards_next=True))


def on_packed_weights(
    signature: Signature,
    variant: str,
    resolver: Resolver,
    arrays: DescribedArrays,
    keywords: Params,
    **site: Any,
) -> Resolved:
    """The caller holds what the variant would prepare, under the names of those buffers, and not
    the operands that they are made from."""
    case, first = signature.case(arrays, keywords), next(iter(arrays.values()))
    operands = [each.as_stored for each in signature.loaded.buffers(case)]
    unpacked = {o.name: _unseen(first, o.shape, o.dtype) for o in operands if o.name not in arrays}
    given = {o.name: arrays[o.name] for o in operands if o.name in arrays} | unpacked
    found = signature(resolver, given, keywords, variant, packed=tuple(unpacked), **site)
    packed = [each for each in found.program.buffers if each.role is Role.CONSTANT]
    buffers = (each for each in found.program.buffers if each not in packed)
    operands = [*(each for each in found.operands if each.name not in unpacked), *packed]
    checking.require_operands(arrays, [buffer_at(each, first.rows) for each in operands])
    for each in packed:
        checking.require_layout(each.name, arrays[each.name])
    program = replace(found.program, prepare=(), buffers=tuple(buffers))
    return replace(found, operands=tuple(operands), program=program)


def linear_w4(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    """gemm_w4 on `w_packed`. The weights may change at any time, so only L2 is filled with them
    before the previous kernel has ended."""
    sizes = (arrays["x"].rows, keywords["out_features"], keywords["in_features"])
    signature = replace(GEMM_W4, sizes=lambda *_: sizes, optional=_EPILOGUE)
    changing = ("w", "bias", "bias_2", "bias_3")
    keywords = {**keywords, "chained": True}
    return on_packed_weights(signature, "tma_wgmma", resolver, arrays, keywords, changing=changing)


def gemm_w4_packing_each_time(
    resolver: Resolver, arrays: DescribedArrays, keywords: Params
) -> Resolved:
    """`gemm_w4` for weights that may change between calls. Their packed copy is scratch."""
    found = gemm_w4(resolver, arrays, keywords, packed=("w", "scales", "zeros"))
    program = found.program
    buffers = (
        replace(b, role=Role.SCRATCH) if b.role is Role.CONSTANT else b for b in program.buffers
    )
    steps = (*program.prepare, *program.steps)
    return replace(found, program=replace(program, steps=steps, buffers=tuple(buffers), prepare=()))
