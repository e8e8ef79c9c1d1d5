"""paged_attention as an operator and a function."""

from torch import Tensor

from ridgepoint.calls import attention
from ridgepoint.torch.operators import operator

_CACHES = ("k_cache", "v_cache")


@operator(attention.signature, fp8=_CACHES, as_given=_CACHES, has_rows=False, chained=True)
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    seq_lens: Tensor,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    layout: str = "nhd",
    window: int = 0,
    scale: float = 0.0,
) -> Tensor:
    return q.new_empty(q.shape)


def attend(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    seq_lens: Tensor,
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    layout: str = "nhd",
    window: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """As `calls.paged_attention`, into a new tensor. It has no gradient."""
    options = attention.as_options(window, scale).values()
    return paged_attention(
        q, k_cache, v_cache, page_table, seq_lens, k_scale, v_scale, layout, *options
    )
