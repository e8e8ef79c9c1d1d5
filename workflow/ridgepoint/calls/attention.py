"""The call of paged_attention."""

import math
from dataclasses import replace
from typing import Any, Literal, TypeVar

from ridgepoint.device.context import Context
from ridgepoint.runtime.arrays import Described
from ridgepoint.runtime.caller import caller_of
from ridgepoint.runtime.checking import DescribedArrays, one_of, with_optional
from ridgepoint.runtime.signature import Resolved, Resolver, Signature
from ridgepoint.spec.case import Params

Result = TypeVar("Result")

_LAYOUTS = ("nhd", "hnd")
_PAGES = range(16, 257, 16)


def _require_sizes(name: str, array: Described, counts: tuple[int, ...], wanted: str) -> None:
    if len(array.shape) not in counts:
        raise ValueError(f"{name}: has the shape {array.shape}, which should be {wanted}")


def _reshaped(name: str, array: Described, shape: tuple[int, ...], inner: int) -> Described:
    """In this shape if it is contiguous, or else a matrix whose rows are its last `inner` sizes."""
    if array.is_contiguous:
        return replace(array, shape=shape, strides=None)
    assert array.strides
    row = replace(array, shape=array.shape[-inner:], strides=array.strides[-inner:])
    width = math.prod(row.shape)
    rows = replace(
        array, shape=(*array.shape[:-inner], width), strides=(*array.strides[:-inner], 1)
    )
    if not row.is_contiguous or rows.pitch is None:
        raise ValueError(
            f"{name}: has the strides {array.strides}; its last {inner} sizes should be contiguous"
        )
    return replace(array, shape=(rows.rows, width), strides=(rows.pitch, 1))


def _as_it_lies(cache: Described, layout: str) -> tuple[Described, str]:
    """vLLM keeps a cache's shape in one layout, and permutes its strides into the other."""
    (pages, a, b, d), strides = cache.shape, cache.strides
    if not strides or 1 in (a, b) or strides[1] > strides[2]:
        return cache, layout
    swapped = (strides[0], strides[2], strides[1], strides[3])
    return replace(cache, shape=(pages, b, a, d), strides=swapped), _LAYOUTS[layout == "nhd"]


def signature(resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    q, k, v, table = (arrays[name] for name in ("q", "k_cache", "v_cache", "page_table"))
    _require_sizes("q", q, (3, 4), "[sequences, queries, heads, D], or have one leading size")
    _require_sizes("k_cache", k, (4,), "[pages, tokens, heads, D], or with `hnd` heads first")
    _require_sizes("page_table", table, (2,), "[sequences, pages of a sequence]")
    for name, other, like in (("v_cache", "k_cache", k), ("y", "q", q)):
        if arrays[name].shape != like.shape:
            raise ValueError(
                f"{name}: has the shape {arrays[name].shape}, and {other} has {like.shape}"
            )
    given_layout = one_of("layout", keywords["layout"], _LAYOUTS)
    (k, layout), (v, v_layout) = _as_it_lies(k, given_layout), _as_it_lies(v, given_layout)
    page, key_heads = k.shape[1:3] if layout == "nhd" else k.shape[2:0:-1]
    (sequences, width), (heads, head_size) = table.shape, q.shape[-2:]
    queries, left_over = divmod(math.prod(q.shape[:-2]), sequences)
    if left_over or not 1 <= queries <= 8 or (len(q.shape) == 4 and q.shape[0] != sequences):
        raise ValueError(
            f"q: has the shape {q.shape}, and needs 1 to 8 queries for each of {sequences} "
            "sequences"
        )
    if page not in _PAGES:
        raise ValueError(
            f"k_cache: as {given_layout}, has pages of {page} tokens, which should be a "
            "multiple of 16, up to 256"
        )
    if heads % key_heads or head_size != k.shape[-1]:
        raise ValueError(
            f"q: has {heads} heads of {head_size}, and the cache {key_heads} of {k.shape[-1]}"
        )
    for name in ("k_scale", "v_scale"):
        if (name in arrays) != (k.dtype == "e4m3"):
            raise ValueError(f"{name}: goes with a cache of e4m3, and that needs it")

    rows = (sequences, queries, heads, head_size)
    caches = {
        "k_cache": _reshaped("k_cache", k, k.shape, 3),
        "v_cache": _reshaped("v_cache", v, v.shape, 3),
    }
    if layout != v_layout or caches["k_cache"].pitch != caches["v_cache"].pitch:
        raise ValueError("v_cache: should have the strides of k_cache")
    laid_out = {
        "q": _reshaped("q", q, rows, 2),
        "y": _reshaped("y", arrays["y"], rows, 2),
        **caches,
    }
    cache_dtype = "e4m3" if k.dtype == "e4m3" else "same"
    options = {"layout": layout, "page": page, "pages": k.shape[0], "queries": queries}
    return Signature(
        "paged_attention",
        lambda *_: (sequences, width * page, heads, key_heads, head_size),
        {"dtype": "q"},
        strided=("q", *caches),
        has_range=lambda case: False,
    )(resolver, {**arrays, **laid_out}, {**keywords, **options, "cache_dtype": cache_dtype})


def paged_attention(
    context: Context,
    q: Any,
    k_cache: Any,
    v_cache: Any,
    page_table: Any,
    seq_lens: Any,
    y: Result,
    *,
    k_scale: Any = None,
    v_scale: Any = None,
    layout: Literal["nhd", "hnd"] = "nhd",
    window: int | None = None,
    scale: float | None = None,
    chained: bool = False,
) -> Result:
    """y = softmax(scale q kᵀ) v for each sequence's last tokens, which are in the cache already."""
    arrays = with_optional(
        {
            "q": q,
            "k_cache": k_cache,
            "v_cache": v_cache,
            "page_table": page_table,
            "seq_lens": seq_lens,
            "y": y,
        },
        k_scale=k_scale,
        v_scale=v_scale,
    )
    keywords = {"layout": layout, **as_options(window, scale), "chained": chained}
    caller_of(context).call(signature, arrays, keywords)
    return y


def as_options(window: int | None, scale: float | None) -> dict[str, Any]:
    """The operation takes 0 for None."""
    for name, value in (("window", window), ("scale", scale)):
        if value is not None and not value > 0:
            raise ValueError(f"{name}: found {value}, which should be above 0, or None")
    return {"window": window or 0, "scale": scale or 0.0}
