"""paged_attention on arrays as engines hold them."""

import ml_dtypes
import numpy as np
import pytest

from ridgepoint import calls

RNG, BF16 = np.random.default_rng(0), ml_dtypes.bfloat16
TABLE = np.array([[3, 0, 4], [1, -1, -1], [-1, -1, -1]], np.int32)


def attended(q, k, v, lengths, window=100):
    """q is [sequence, query, head, D], and the caches [page, token, head, D]."""
    y = np.zeros(q.shape)
    for b, t, h in np.ndindex(q.shape[:3]):
        end = lengths[b] - (q.shape[1] - 1 - t)
        if end > 0:
            seen = slice(max(0, end - window), end), h * k.shape[2] // q.shape[2]
            keys, values = (np.concatenate(each[TABLE[b]])[seen].astype(float) for each in (k, v))
            weights = np.exp(keys @ q[b, t, h].astype(float) / 8)
            y[b, t, h] = weights @ values / weights.sum()
    return y


def normal(*shape, dtype=BF16):
    return RNG.normal(size=shape).astype(dtype)


@pytest.mark.slow
def test_flashinfers_joint_cache_and_a_slice_of_qkv_at_any_lengths(library, context):
    qkv, joint = normal(3, 2, 8, 64), normal(5, 2, 16, 2, 64)
    q, both = library.sliced(library.put(qkv), np.s_[:, :, :4]), library.put(joint)
    k, v = (library.sliced(both, np.s_[:, i]) for i in range(2))
    y = library.put(normal(3, 2, 4, 64))
    for lengths in ([48, 16, 0], [19, 1, 0]):
        given = library.put(TABLE), library.put(np.array(lengths, np.int32))
        calls.paged_attention(context, q, k, v, *given, y, window=20, chained=True)
        wanted = attended(qkv[:, :, :4], joint[:, 0], joint[:, 1], lengths, 20)
        np.testing.assert_allclose(library.get(y), wanted, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["nhd", "hnd"])
def test_an_fp8_cache_with_its_heads_first_in_shape_or_in_strides(own_cache, layout):
    stored, q = normal(2, 5, 2, 16, 64, dtype=ml_dtypes.float8_e4m3fn), normal(3, 4, 64)
    by_token, lengths = stored.swapaxes(2, 3), np.array([40, 3, 0], np.int32)
    scales = {"k_scale": np.float32([0.5]), "v_scale": np.float32([3])}
    given = (q, *(by_token if layout == "nhd" else stored), TABLE, lengths, np.empty_like(q))
    y = calls.paged_attention(calls.open_context("cpu"), *given, layout=layout, **scales)
    wanted = attended(
        q[:, None], 0.5 * by_token[0].astype(float), 3 * by_token[1].astype(float), lengths
    )
    np.testing.assert_allclose(y.astype(float), wanted[:, 0], atol=0.04)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": normal(3, 64)}, "q: has the shape"),
        ({"q": normal(4, 4, 64), "y": normal(4, 4, 64)}, "1 to 8 queries for each of 3"),
        ({"q": normal(3, 3, 64), "y": normal(3, 3, 64)}, "q: has 3 heads of 64, and the cache 2"),
        ({"layout": "hnd"}, "as hnd, has pages of 2 tokens"),
        ({"v_cache": normal(4, 16, 2, 64)}, "v_cache: has the shape"),
        ({"v_cache": normal(10, 16, 2, 64)[::2]}, "v_cache: should have the strides"),
        ({"k_cache": normal(5, 32, 2, 64)[:, ::2]}, "k_cache: has the strides"),
        ({"k_scale": np.float32([1])}, "k_scale: goes with a cache of e4m3"),
        ({"seq_lens": np.zeros(3, np.int64)}, "seq_lens: has the dtype i64"),
        ({"window": 0}, "window: found 0"),
    ],
)
def test_what_does_not_fit_is_named(own_cache, change, message):
    given = {name: normal(5, 16, 2, 64) for name in ("k_cache", "v_cache")}
    given |= {"q": normal(3, 4, 64), "y": normal(3, 4, 64), "seq_lens": np.zeros(3, np.int32)}
    with pytest.raises(ValueError, match=message):
        calls.paged_attention(calls.open_context("cpu"), page_table=TABLE, **given | change)
